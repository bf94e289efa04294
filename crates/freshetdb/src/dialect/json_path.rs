//! `JSON_VALUE`, `JSON_QUERY` and `JSON_EXISTS`, for paths of members, indexes and wildcards.

use datafusion::arrow::array::{AsArray, BooleanArray, LargeStringArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use serde_json::Value as Json;

use super::cast;
use super::documents::DOCUMENT;
use super::kernel::{done, kernel};
use super::operations::Value;
use super::time::is_time;

/// A step without a key takes every member or item.
enum Step {
    Member(Option<String>),
    Item(Option<usize>),
}

struct Path {
    /// Whether a step that finds nothing is an error. A lax one also looks through arrays.
    is_strict: bool,
    steps: Vec<Step>,
}

impl Path {
    fn parse(text: &str) -> Option<Self> {
        let (mode, mut rest) = text.split_once('$')?;
        let is_strict = ["", "lax", "strict"].iter().position(|known| *known == mode.trim())? == 2;
        let mut steps = Vec::new();
        while !rest.trim().is_empty() {
            let step;
            (step, rest) = if let Some(index) = rest.strip_prefix('[') {
                let (index, rest) = index.split_once(']')?;
                let index =
                    if index.trim() == "*" { None } else { Some(index.trim().parse().ok()?) };
                (Step::Item(index), rest)
            } else if let Some(rest) = rest.strip_prefix(".*") {
                (Step::Member(None), rest)
            } else if let Some(quoted) = rest.strip_prefix(".\"") {
                let (name, rest) =
                    quoted.split_once('"').filter(|(name, _)| !name.contains('\\'))?;
                (Step::Member(Some(name.to_owned())), rest)
            } else {
                let rest = rest.strip_prefix('.')?;
                let end =
                    rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
                (Step::Member(Some(rest.get(..end).filter(|_| end > 0)?.to_owned())), &rest[end..])
            };
            steps.push(step);
        }
        Some(Self { is_strict, steps })
    }

    /// What the path leads to, or `None` after an error.
    fn follow<'a>(&self, document: &'a Json) -> Option<Vec<&'a Json>> {
        let mut found = vec![document];
        for step in &self.steps {
            for value in std::mem::take(&mut found) {
                let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                let before = found.len();
                let fits = match step {
                    Step::Item(None) => {
                        found.extend(items);
                        value.is_array()
                    }
                    Step::Item(Some(index)) => {
                        found.extend(items.get(*index));
                        value.is_array() && found.len() > before
                    }
                    Step::Member(None) => {
                        found.extend(
                            items.iter().filter_map(Json::as_object).flat_map(|o| o.values()),
                        );
                        value.is_object()
                    }
                    Step::Member(Some(name)) => {
                        found.extend(items.iter().filter_map(|item| item.get(name)));
                        value.is_object() && found.len() > before
                    }
                };
                if self.is_strict && !fits {
                    return None;
                }
            }
        }
        Some(found)
    }
}

/// Makes each row's result from what `path` finds, which is nothing after an error.
fn search<T, A: FromIterator<Option<T>> + datafusion::arrow::array::Array + 'static>(
    (name, returns): (&str, DataType),
    document: &Value,
    path: &Value,
    result: impl Fn(&[&Json]) -> Option<T> + Send + Sync + 'static,
) -> Result<Expr> {
    let text = path.constant_text()?;
    let Some(path) = Path::parse(text) else {
        return plan_err!("the path {text} is not supported; it can have .name, .*, [0] and [*]");
    };
    Ok(kernel(format!("{name}<{text}>"), returns, vec![document.bytes()?], move |arrays| {
        let results = arrays[0].as_binary::<i32>().iter().map(|text| {
            let document = serde_json::from_slice(text?).ok()?;
            result(&path.follow(&document).unwrap_or_default())
        });
        done(results.collect::<A>())
    }))
}

/// With a type to return, the value must be of the JSON kind that goes with it.
pub(super) fn value(document: &Value, path: &Value, to: Option<&DataType>) -> Result<Expr> {
    let (name, fits): (_, fn(&Json) -> bool) = match to {
        None => ("JSON_VALUE", |_| true),
        Some(DataType::Boolean) => ("JSON_VALUE_bool", Json::is_boolean),
        Some(to) if to.is_numeric() || is_time(to) => ("JSON_VALUE_number", Json::is_number),
        Some(_) => ("JSON_VALUE_string", Json::is_string),
    };
    let text = move |found: &[&Json]| match found {
        [value] if !fits(value) => None,
        [Json::String(text)] => Some(text.clone()),
        [Json::Number(number)] => Some(number.to_string().trim_end_matches(".0").to_owned()),
        [Json::Bool(truth)] => Some(truth.to_string()),
        _ => None,
    };
    let expr = search::<_, StringArray>((name, DataType::Utf8), document, path, text)?;
    let mut value = Value { expr, of: DataType::Utf8 };
    if to.is_some_and(is_time) {
        value = Value { expr: cast::plan(&value, &DataType::Int64)?, of: DataType::Int64 };
    }
    cast::plan(&value, to.unwrap_or(&DataType::Utf8))
}

pub(super) fn query(document: &Value, path: &Value) -> Result<Expr> {
    search::<_, LargeStringArray>(("JSON_QUERY", DOCUMENT), document, path, |found| match found {
        [value @ (Json::Object(_) | Json::Array(_))] => Some(value.to_string()),
        _ => None,
    })
}

pub(super) fn exists(document: &Value, path: &Value) -> Result<Expr> {
    let exists = |found: &[&Json]| Some(!found.is_empty());
    search::<_, BooleanArray>(("JSON_EXISTS", DataType::Boolean), document, path, exists)
}
