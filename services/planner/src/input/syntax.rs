//! Reading YAML and JSON as kubectl does, within limits.

use std::io::{self, Read};

use fleetwake_json::Value;
use rayon::prelude::*;
use serde_saphyr::{
    DuplicateKeyPolicy, Error, NonFiniteFloatPolicy, Spanned, UserMessageFormatter, budget::BudgetBreach,
};

/// The largest file that is read.
pub const MAX_FILE_BYTES: u64 = 256 << 20;
/// How deeply maps and lists may be nested.
const MAX_DEPTH: usize = 100;
/// The values that the aliases of one document may expand to.
const MAX_ALIAS_VALUES: usize = 100_000;
/// Aliases may make a file this much larger than twice its size.
const MAX_GROWTH_BYTES: usize = 4 << 20;
/// A larger file is parsed in two halves, in parallel.
const LARGE_FILE_BYTES: usize = 1 << 20;

/// The documents of a file, each with the line that it starts on. Empty ones are left out.
pub fn documents(bytes: &[u8]) -> Vec<Result<(u64, Value), String>> {
    let allowance = 2 * bytes.len() + MAX_GROWTH_BYTES;
    let (first, second) = bytes.split_at(middle_marker(bytes).unwrap_or(bytes.len()));
    // Blank lines in place of the first half keep the numbers of the second half's lines.
    let lines = if second.is_empty() { 0 } else { first.iter().filter(|byte| **byte == b'\n').count() };
    let halves = [(0, first), (lines, second)].into_par_iter();
    let parse = |(lines, half)| parse(&mut io::repeat(b'\n').take(lines as u64).chain(half), allowance);
    let mut left = allowance;
    let within = |document: Parsed| {
        let (line, value, size) = document?;
        left = left.checked_sub(size).ok_or_else(overgrown)?;
        Ok((line, value))
    };
    halves.flat_map_iter(parse).collect::<Vec<_>>().into_iter().map(within).collect()
}

/// Where the first `---` line past the middle of a large file begins. In YAML such a line always starts a document.
fn middle_marker(bytes: &[u8]) -> Option<usize> {
    let text = str::from_utf8(bytes).ok().filter(|text| text.len() > LARGE_FILE_BYTES && !text.contains("\n%"))?;
    let middle = text.ceil_char_boundary(text.len() / 2);
    Some(middle + text[middle..].find("\n---\n")? + 1)
}

/// A document's line, its value and its size.
type Parsed = Result<(u64, Value, usize), String>;

fn parse(stream: &mut impl Read, mut allowance: usize) -> Vec<Parsed> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: None,
            max_total_scalar_bytes: allowance,
            max_depth: MAX_DEPTH,
            flow_nesting_limit: MAX_DEPTH,
            // A `List` of a whole hub is one document, so only the file's size bounds these.
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIAS_VALUES },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        emit_comments: false,
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::Reject,
        // A snippet could quote a Secret.
        with_snippet: false,
    };
    let mut documents = Vec::new();
    for document in serde_saphyr::read_with_options::<_, Spanned<Value>>(stream, options) {
        documents.push(document.map_err(|error| describe(&error)).and_then(|mut document| {
            let size = normalize(&mut document.value);
            allowance = allowance.checked_sub(size).ok_or_else(overgrown)?;
            Ok((document.referenced.line(), document.value, size))
        }));
        if documents.last().is_some_and(Result::is_err) {
            break;
        }
    }
    documents
}

/// Makes `2.0` and `1e3` whole numbers, as kubectl sends them. Returns the least number of bytes that spell the value.
fn normalize(value: &mut Value) -> usize {
    const EXACT: f64 = (1_u64 << 53) as f64;
    1 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter_mut().map(normalize).sum(),
        Value::Object(fields) => fields.iter_mut().map(|(name, field)| name.len() + normalize(field)).sum(),
        Value::Number(number) => {
            let float = number.as_f64().filter(|_| number.is_f64());
            if let Some(whole) = float.filter(|it| it.fract() == 0.0 && it.abs() < EXACT) {
                *number = (whole as i64).into();
            }
            0
        }
        _ => 0,
    }
}

fn describe(error: &Error) -> String {
    let message = error.render_with_formatter(&UserMessageFormatter);
    match (error.original_error(), error.budget_breach()) {
        (Error::AliasReplayLimitExceeded { .. }, _) => {
            format!("its aliases expand to more than {MAX_ALIAS_VALUES} values")
        }
        (_, Some(BudgetBreach::ScalarBytes { .. })) => overgrown(),
        (_, breach) if matches!(breach, Some(BudgetBreach::Depth { .. })) || message.contains("recursion limit") => {
            format!("it is nested more than {MAX_DEPTH} levels deep")
        }
        (Error::IOError { .. }, _) => "it is neither UTF-8 nor UTF-16 with a byte-order mark".to_owned(),
        // The parser's message quotes the value, which may be a password that looks like `12e4567`.
        _ if message.contains("not a finite number") => {
            let line = error.location().map_or(0, |at| at.line());
            format!("the value at line {line} reads as a number that JSON cannot hold; put it in quotes")
        }
        _ if message.contains("<document start>") => format!("{message}; put `---` between objects, or use a List"),
        _ if message.contains("expected string scalar") => {
            format!("{message}; a key must be a string. If this is a template, render it first")
        }
        _ => message,
    }
}

fn overgrown() -> String {
    format!("its aliases expand the file past twice its size and {} MiB more", MAX_GROWTH_BYTES >> 20)
}
