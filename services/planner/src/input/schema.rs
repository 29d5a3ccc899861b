//! Checking a value against a CRD's schema, with an unknown field as an error.

use fleetwake_json::Value;
use fleetwake_schemas::{Quantity, Time, json::Untyped};
use serde::Deserialize;

use crate::text::closest;

/// Adds what is wrong with `value`, each as "path: problem". Only the value of an enum is ever quoted.
pub fn check(value: &Value, schema: &Value, path: &str, problems: &mut Vec<String>) {
    let mut report = |problem: String| problems.push(format!("{path}: {problem}"));
    let wanted = schema["type"].as_str().unwrap_or_default();
    let fits = match wanted {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "number" => value.is_number(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        _ => true,
    };
    if !fits {
        return report(mismatch(wanted, value));
    }
    let choices = schema["enum"].items();
    if !choices.is_empty() && !choices.contains(value) {
        let words = || choices.iter().filter_map(Value::as_str);
        let hint = value.as_str().and_then(|word| closest(word, words())).map(suggestion).unwrap_or_default();
        return report(format!("{value} is not one of {}{hint}", words().collect::<Vec<_>>().join(", ")));
    }
    let (size, least, most, unit) = match value {
        Value::Array(items) => (items.len() as f64, "minItems", "maxItems", " in length"),
        Value::String(text) => (text.chars().count() as f64, "minLength", "maxLength", " in length"),
        _ => (value.as_f64().unwrap_or_default(), "minimum", "maximum", ""),
    };
    if schema[least].as_f64().is_some_and(|least| size < least) {
        report(format!("must be at least {}{unit}", schema[least]));
    } else if schema[most].as_f64().is_some_and(|most| size > most) {
        report(format!("must be at most {}{unit}", schema[most]));
    } else if schema["format"] == "int32" && size.abs() > f64::from(i32::MAX) {
        report("does not fit in 32 bits".to_owned());
    } else if schema["format"] == "quantity" && Quantity::from_json(value).is_err() {
        report("must be a quantity such as 500m or 4Gi".to_owned());
    } else if schema["format"] == "date-time" && Time::deserialize(value).is_err() {
        report("must be a time such as 2030-01-31T12:00:00Z".to_owned());
    }
    for (index, item) in value.items().iter().enumerate() {
        check(item, &schema["items"], &format!("{path}[{index}]"), problems);
    }
    if value.is_object() && !schema.is_null() {
        check_fields(value, schema, path, problems);
    }
}

fn check_fields(object: &Value, schema: &Value, path: &str, problems: &mut Vec<String>) {
    let at = |name: &str| if path.is_empty() { name.to_owned() } else { [path, name].join(".") };
    let known = || schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    let marks = ["x-kubernetes-preserve-unknown-fields", "x-kubernetes-embedded-resource"];
    let is_open = marks.iter().any(|mark| schema[mark] == true) || schema.get("properties").is_none();
    let mut meant = Vec::new();
    for (name, field) in object.as_object().into_iter().flatten() {
        match schema["properties"].get(name).or(schema.get("additionalProperties")) {
            // The API server drops a null as if it were absent.
            Some(_) if field.is_null() => {}
            Some(inner) => check(field, inner, &at(name), problems),
            None if is_open => {}
            None => {
                let guess = closest(name, known());
                meant.extend(guess);
                let all = || format!("; the fields here are {}", known().collect::<Vec<_>>().join(", "));
                let hint = guess.map(suggestion).or_else(|| home_of(name, schema)).unwrap_or_else(all);
                problems.push(format!("{}: unknown field{hint}", at(name)));
            }
        }
    }
    for name in schema["required"].items().iter().filter_map(Value::as_str) {
        if object[name].is_null() && !meant.contains(&name) && schema["properties"][name].get("default").is_none() {
            problems.push(format!("{}: is required", at(name)));
        }
    }
}

/// Recognises a field that is indented one level too little.
fn home_of(name: &str, schema: &Value) -> Option<String> {
    let (parent, _) =
        schema["properties"].as_object()?.iter().find(|(_, inner)| !inner["properties"][name].is_null())?;
    Some(suggestion(&format!("{parent}.{name}")))
}

pub fn suggestion(word: &str) -> String {
    format!("; did you mean \"{word}\"?")
}

/// Says that a value is not of the JSON type `wanted`.
pub fn mismatch(wanted: &str, value: &Value) -> String {
    let found = match value {
        Value::Null => "empty",
        Value::Bool(_) => "a boolean",
        Value::Number(number) if number.is_f64() => "a decimal number",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    };
    let (wanted, hint) = match wanted {
        "object" => ("a map", ""),
        "array" => ("a list", ""),
        "integer" => ("a whole number", ""),
        "number" => ("a number", ""),
        "boolean" => ("true or false", ""),
        _ => ("a string", if value.is_boolean() || value.is_number() { "; put it in quotes" } else { "" }),
    };
    format!("must be {wanted}, not {found}{hint}")
}
