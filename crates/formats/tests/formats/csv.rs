//! Delimited files, as people and spreadsheets save them.

use arrow::datatypes::DataType::{self, *};
use freshetdb_formats::{FileFormat, Result};

use crate::support::{Contents, assert_mentions, load, options, schema};

const CLEAN: &str = "id,name,day\n1,\"Lee, \"\"Ann\"\"\",2013-01-31\n2,,2013-02-13\n";
const ROWS: [&str; 2] = ["1|Lee, \"Ann\"|2013-01-31", "2|NULL|2013-02-13"];

fn read(text: impl AsRef<[u8]>, settings: &[(&str, &str)]) -> Result<Contents> {
    load(
        text,
        &schema(&[("id", Int32), ("name", Utf8), ("day", Date32)]),
        &options(FileFormat::Csv, settings),
    )
}

/// The value of one cell, or the cause of its refusal.
fn cell(data_type: DataType, text: &str, delimiter: char, settings: &[(&str, &str)]) -> String {
    let (schema, file) =
        (schema(&[("k", Utf8), ("v", data_type)]), format!("k{delimiter}v\nk{delimiter}{text}"));
    match load(file, &schema, &options(FileFormat::Csv, settings)).unwrap() {
        (rows, rejected) if rejected.is_empty() => rows[0]["k|".len()..].to_owned(),
        (_, rejected) => rejected[0].cause.clone(),
    }
}

#[test]
fn other_ways_to_save_a_table_give_the_same_rows() {
    let delimited = |by: &str| CLEAN.replace(',', by).replace(&format!("Lee{by}"), "Lee,");
    let texts = [
        CLEAN.to_owned(),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('\n', "\n\n  \n,,,\n"),
        CLEAN.replace("id,name", "ID ,\" Name\""),
        CLEAN.replace(",,", ",\"\","),
        CLEAN.replace("2013-01-31", "31 Jan 2013").replace("2013-02-13", "13.02.2013"),
        delimited(";"),
        delimited("\t"),
        delimited("|"),
        delimited(" , "),
        format!("\u{FEFF}{CLEAN}"),
        format!("sep=^\r\n{}", delimited("^")),
        format!("Staff list,,\n,,\n\"Export 3, final\"\n\n{CLEAN}"),
        "day,note,name,id\n2013-01-31,5\" nail,\"Lee, \"\"Ann\"\"\",1.0\n2013-02-13,\"a\nb\",,2\n"
            .to_owned(),
    ];
    let utf16: Vec<_> =
        format!("\u{FEFF}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let (rows, rejected) = read(&text, &[]).unwrap();
        assert_eq!(rejected, [], "{}", text.escape_ascii());
        assert_eq!(rows, ROWS, "{}", text.escape_ascii());
    }
}

#[test]
fn a_file_without_a_header_needs_the_option() {
    let body = CLEAN.split_once('\n').unwrap().1;
    assert_mentions(read(body, &[]).unwrap_err(), &["input, line 1", "\"name\"", "HEADER = FALSE"]);
    assert_eq!(read(body, &[("header", "false")]).unwrap().0, ROWS);
    assert_eq!(read("1;a;\n", &[("header", "false")]).unwrap().0, ["1|a|NULL"]);
    assert_mentions(read(format!("{body}{CLEAN}"), &[]).unwrap_err(), &["line 3", "data above"]);
}

#[test]
fn a_header_that_looks_misspelt_is_refused() {
    let misspelt = "id,nmae,day\n1,Ann,\n";
    assert_mentions(
        read(misspelt, &[]).unwrap_err(),
        &["\"name\"", "\"nmae\"", "IGNORE_UNKNOWN_COLUMNS"],
    );
    assert_eq!(read(misspelt, &[("ignore_unknown_columns", "true")]).unwrap().0, ["1|NULL|NULL"]);
    assert_eq!(read("id\n1\n", &[]).unwrap().0, ["1|NULL|NULL"]);
    assert_mentions(read("id,name,day,ID\n", &[]).unwrap_err(), &["\"ID\" twice"]);
    assert_mentions(
        read("id,name,day,x\n", &[("strict", "true")]).unwrap_err(),
        &["\"x\"", "STRICT"],
    );
    let required = schema(&[("id", Int32), ("name!", Utf8)]);
    assert_mentions(
        load("id\n1\n", &required, &options(FileFormat::Csv, &[])).unwrap_err(),
        &["\"name\"", "NOT NULL"],
    );
}

#[test]
fn bad_records_are_named_by_the_line_on_which_they_start() {
    let text = b"id,name,day\r\n1,\"a\r\nb\",\r\nx,b,\r\n3,c\r\n4,d,,e\r\n5,\"e\"f,\r\n6,\xE9,\r\nNA,g,\r\n8,h,\r\n";
    let (rows, rejected) = read(text, &[]).unwrap();
    assert_eq!(rows, ["1|a\r\nb|NULL", "8|h|NULL"]);
    assert_eq!(rejected.iter().map(|bad| bad.line).collect::<Vec<_>>(), [4, 5, 6, 7, 8, 9]);
    assert_eq!(rejected[0].text, "x,b,");
    let causes = [
        "column \"id\": cannot read \"x\"",
        "found 2",
        "found 4",
        "closing quote",
        "UTF-8",
        "NULL = 'NA'",
    ];
    rejected.iter().zip(causes).for_each(|(bad, cause)| assert_mentions(&bad.cause, &[cause]));
    assert_mentions(
        read("id,name,day\n1,\"a,\n2,b,\n", &[]).unwrap_err(),
        &["line 2", "never closed"],
    );
}

#[test]
fn quoted_line_ends_survive_the_cuts_between_chunks() {
    let name = format!("{}\"\"", "line,\n".repeat(100));
    let records: String =
        (0..4_000).map(|id| format!("{id}, \"{name}\",\n{id},5\" nail,\n")).collect();
    let (rows, rejected) = read(format!("id,name,day\n{records}x,,"), &[]).unwrap();
    assert_eq!(rows.len(), 8_000);
    assert_eq!(rejected.iter().map(|bad| bad.line).collect::<Vec<_>>(), [2 + 4_000 * 102]);
}

#[test]
fn numbers_are_read_only_when_their_meaning_is_clear() {
    let comma = [("decimal_separator", ",")];
    let point = [("decimal_separator", ".")];
    for (text, delimiter, settings, expected) in [
        ("1.234", ',', &[][..], "1.234"),
        ("\"1,234.5\"", ',', &[], "1234.5"),
        ("\"(1,234,567)\"", ',', &[], "-1234567.0"),
        ("\"1,234\"", ',', &point, "1234.0"),
        ("12,5", ';', &[], "12.5"),
        ("12.5", ';', &[], "12.5"),
        ("0,125", ';', &[], "0.125"),
        ("\u{2212}1\u{A0}234,5", ';', &[], "-1234.5"),
        ("1.234", ';', &comma, "1234.0"),
        ("1,5E+3", '\t', &comma, "1500.0"),
    ] {
        assert_eq!(cell(Float64, text, delimiter, settings), expected, "{text}");
    }
    for (text, delimiter, settings) in
        [("1,234", '|', &[][..]), ("1.234", ';', &[]), ("12,5", '\t', &[]), ("1.5", ';', &comma)]
    {
        assert_mentions(cell(Float64, text, delimiter, settings), &[text, "DECIMAL_SEPARATOR"]);
    }
    for text in ["12 kg", "1 2", "-", "1,23,4"] {
        assert_mentions(cell(Float64, text, ';', &[]), &["not a number"]);
    }
    assert_eq!(cell(Int32, "1.000", ';', &comma), "1000");
}

#[test]
fn date_order_settles_ambiguous_dates() {
    assert_mentions(cell(Date32, "01/02/2024", ',', &[]), &["01/02/2024", "DATE_ORDER"]);
    for text in ["13/01/2024", "01/13/2024", "1-13-2024", "01/01/2024"] {
        assert_mentions(cell(Date32, text, ',', &[]), &[text, "DATE_ORDER"]);
    }
    assert_eq!(cell(Date32, "1/13/2024", ',', &[("date_order", "mdy")]), "2024-01-13");
    assert_eq!(cell(Date32, "01/02/2024", ',', &[("date_order", "dmy")]), "2024-02-01");
    assert_eq!(cell(Date32, "01/02/2024", ',', &[("date_order", "MDY")]), "2024-01-02");
    assert_mentions(cell(Date32, "31/01/2024", ',', &[("date_order", "mdy")]), &["no such day"]);
}

#[test]
fn quotes_protect_padding_and_the_null_marker() {
    assert_eq!(cell(Utf8, " \" a \" ", ',', &[]), " a ");
    assert_eq!(cell(Utf8, "NA", ',', &[("null", "NA")]), "NULL");
    assert_eq!(cell(Utf8, "\"NA\"", ',', &[("null", "NA")]), "NA");
    assert_eq!(cell(Utf8, "\"\"", ',', &[("null", "")]), "");
    assert_eq!(cell(Int32, "", ',', &[("null", "NA")]), "NULL");
}

#[test]
fn only_a_plain_title_may_stand_above_the_header() {
    let numbers = schema(&[("a", Int32), ("b", Int32), ("c", Int32)]);
    let csv = options(FileFormat::Csv, &[]);
    let below = |above: &str| load(format!("{above}\na,b,c\n5,6,7\n"), &numbers, &csv);
    for title in ["Sales 2024", "Sales,,", ",Sales,", "# by Ann\n\n,,\nin euros"] {
        assert_eq!(below(title).unwrap(), (vec!["5|6|7".to_owned()], vec![]), "{title}");
    }
    for stray in
        ["a,b", "1,2", "1,x,3", "one,two,three", "1", "1.5,,", "n/a,,", "A", "one;two", "\"\",\"\""]
    {
        assert_mentions(
            below(&format!("Sales\n{stray}")).unwrap_err(),
            &["line 3", "line 2 is", stray],
        );
    }
    for stray in [",Ann,", "31 Jan 2013", "Name"] {
        assert_mentions(read(format!("{stray}\n{CLEAN}"), &[]).unwrap_err(), &["data above"]);
    }
    assert_mentions(load("none\na\n1\n", &numbers, &csv).unwrap_err(), &["data above"]);
}

#[test]
fn empty_cells_are_a_row_if_quoted_or_under_the_null_option() {
    let text = ",,\nid,name,day\n,,\n\n\"\",\"\",\"\"\n";
    assert_eq!(read(text, &[]).unwrap().0, ["NULL|NULL|NULL"]);
    assert_eq!(read(text, &[("null", "")]).unwrap().0, ["NULL|NULL|NULL", "NULL||NULL"]);
    for bare in [",,\n", "\t\t\n"] {
        assert_eq!(read(bare, &[("null", ""), ("header", "false")]).unwrap().0, ["NULL|NULL|NULL"]);
    }
}

#[test]
fn every_spelling_of_a_minus_reads_the_digits_alike() {
    let digits =
        ["88.534", "88.000", "1.234e2", "88,534", "1,234.5", "1.234,5", "1 234", "Infinity"];
    let marks = [&[][..], &[("decimal_separator", ".")], &[("decimal_separator", ",")]];
    for data_type in [Float64, Float32, Int32, Decimal128(10, 3), Decimal256(50, 3)] {
        for (delimiter, settings) in
            [',', '\t', '|', ';'].into_iter().flat_map(|by| marks.map(|mark| (by, mark)))
        {
            // The value, or the reason without the cell that it quotes.
            let verdict = |text: &str| {
                let outcome = cell(data_type.clone(), &format!("\"{text}\""), delimiter, settings);
                outcome.replacen(&format!("\"{text}\""), "", 1)
            };
            for digits in digits {
                for text in
                    [format!("({digits})"), format!("{digits}-"), format!("\u{2212}{digits}")]
                {
                    assert_eq!(
                        verdict(&text),
                        verdict(&format!("-{digits}")),
                        "{text} {delimiter}"
                    );
                }
            }
        }
    }
    for text in ["(88.534)", "88.534-", "\u{2212}88.534"] {
        assert_eq!(cell(Float64, text, ',', &[]), "-88.534");
        assert_mentions(cell(Float64, text, ';', &[]), &["DECIMAL_SEPARATOR"]);
    }
    for text in ["(-5)", "-5-", "(5-)", "(+5)", "+5-", "\u{2212}-5", "(5", "()", "\u{2212}"] {
        assert_mentions(cell(Float64, text, ',', &[]), &["not a number"]);
    }
}

#[test]
fn a_cell_may_hold_json_or_hex() {
    let list = || DataType::new_list(Int32, true);
    assert_eq!(cell(list(), "\"[1, null]\"", ',', &[]), "[1, NULL]");
    assert_mentions(cell(list(), "[1] 2", ',', &[]), &["\"v\"", "nothing after the value"]);
    assert_mentions(cell(list(), "[1.5]", ',', &[]), &["\"v\"", "1.5"]);
    assert_eq!(cell(Binary, "\\xfF00", ',', &[]), "ff00");
    assert_eq!(cell(Binary, "\\xf", ',', &[]), "5c7866");
    assert_eq!(cell(Utf8, "\\xff", ',', &[]), "\\xff");
}

#[test]
fn a_blank_line_is_null_only_in_a_lone_text_column_under_an_empty_marker() {
    let read = |data_type, settings| {
        load("v\n1\n\n", &schema(&[("v", data_type)]), &options(FileFormat::Csv, settings))
            .unwrap()
            .0
    };
    assert_eq!(read(Utf8, &[("null", "")]), ["1", "NULL"]);
    assert_eq!(read(Utf8, &[("null", "NA")]), ["1"]);
    assert_eq!(read(Utf8, &[]), ["1"]);
    assert_eq!(read(Int32, &[("null", "")]), ["1"]);
}
