//! Embeds a database, runs a windowed streaming query, and reads its result as a DataFrame.

use freshetdb::datafusion::prelude::{col, lit};
use freshetdb::{Database, Result};

#[tokio::main]
async fn main() -> Result<()> {
    // Give a directory to keep the data.
    let db = Database::open("memory://").await?;
    let session = db.session();
    for statement in [
        "CREATE TOPIC clicks (at TIMESTAMP, page TEXT, WATERMARK FOR at AS at - INTERVAL '5' SECOND)",
        "CREATE TOPIC views (minute TIMESTAMP, page TEXT, clicks BIGINT)",
        "CREATE STREAMING QUERY count_views AS
           INSERT INTO views
           SELECT window_start, page, count(*) FROM TUMBLE(clicks, at, INTERVAL '1' MINUTE)
           GROUP BY window_start, page",
        "INSERT INTO clicks VALUES
           ('2025-01-01T12:00:10', '/'), ('2025-01-01T12:00:20', '/docs'),
           ('2025-01-01T12:00:30', '/'), ('2025-01-01T12:01:15', '/')",
        "WAIT FOR STREAMING QUERY count_views",
    ] {
        session.sql(statement).await?;
    }

    let views = session.sql("SELECT * FROM views").await?;
    views.filter(col("clicks").gt(lit(1)))?.show().await?;
    db.close().await
}
