//! JSON to Lua and back. Lua has one kind of number and one kind of table, so the way back consults the inputs.

use fleetwake_json::{Map, Value, json};
use mlua::{Error, Lua, Table};

use super::budget::Budget;

/// Below the depth at which the log's readers give up.
const MAX_DEPTH: usize = 100;
/// This limit and the next keep a table that holds another many times over from growing without bound.
const MAX_VALUES: usize = 250_000;
const MAX_TEXT_BYTES: usize = 8 << 20;
/// From here on, a Lua number cannot hold every integer.
const EXACT_INTEGERS: f64 = (1_u64 << 53) as f64;

pub(super) fn to_lua(lua: &Lua, value: &Value) -> mlua::Result<mlua::Value> {
    Ok(match value {
        Value::Null => mlua::Nil,
        Value::Bool(truth) => mlua::Value::Boolean(*truth),
        Value::Number(number) => mlua::Value::Number(number.as_f64().unwrap_or_default()),
        Value::String(text) => mlua::Value::String(lua.create_string(text)?),
        Value::Array(items) => {
            let table = lua.create_table_with_capacity(items.len(), 0)?;
            for item in items.iter().filter(|item| !item.is_null()) {
                table.raw_push(to_lua(lua, item)?)?;
            }
            mlua::Value::Table(table)
        }
        Value::Object(fields) => {
            let table = lua.create_table_with_capacity(0, fields.len())?;
            for (key, field) in fields {
                table.raw_set(key.as_str(), to_lua(lua, field)?)?;
            }
            mlua::Value::Table(table)
        }
    })
}

/// Reads a script's results.
pub(super) struct Reader<'a> {
    inputs: &'a [&'a Value],
    /// Whether a nested empty table stays where an input has an empty list or map. All others are dropped.
    keeps_empty_tables: bool,
    budget: &'a Budget,
    /// The keys that lead to the value in hand. List indexes are no part of it.
    path: Vec<String>,
    ancestors: Vec<Table>,
    values: usize,
    text_bytes: usize,
}

impl<'a> Reader<'a> {
    pub(super) fn new(inputs: &'a [&'a Value], keeps_empty_tables: bool, budget: &'a Budget) -> Self {
        Self { inputs, keeps_empty_tables, budget, path: Vec::new(), ancestors: Vec::new(), values: 0, text_bytes: 0 }
    }

    /// One result. An empty table reads as an empty map.
    pub(super) fn read(&mut self, value: &mlua::Value) -> mlua::Result<Value> {
        Ok(self.value(value)?.unwrap_or_else(|| json!({})))
    }

    fn value(&mut self, value: &mlua::Value) -> mlua::Result<Option<Value>> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(Error::runtime(format!("the result has more than {MAX_VALUES} values")));
        }
        Ok(Some(match value {
            mlua::Value::Nil => Value::Null,
            mlua::Value::Boolean(truth) => (*truth).into(),
            mlua::Value::Integer(integer) => self.number(*integer as f64)?,
            mlua::Value::Number(number) => self.number(*number)?,
            mlua::Value::String(text) => self.text(text)?.into(),
            mlua::Value::Table(table) if table.is_empty() => return self.empty(),
            mlua::Value::Table(table) => self.table(table)?,
            other => return Err(self.refuse(&format!("a {}", other.type_name()))),
        }))
    }

    fn number(&self, number: f64) -> mlua::Result<Value> {
        if !number.is_finite() {
            return Err(self.refuse("a number that is not finite"));
        }
        if number.abs() < EXACT_INTEGERS {
            return Ok(if number.fract() == 0.0 { (number as i64).into() } else { number.into() });
        }
        let untouched = self.original(&|input| input.as_f64() == Some(number))?;
        Ok(untouched
            .unwrap_or_else(|| if number.abs() < i64::MAX as f64 { (number as i64).into() } else { number.into() }))
    }

    fn text(&mut self, text: &mlua::LuaString) -> mlua::Result<String> {
        self.text_bytes += text.as_bytes().len();
        if self.text_bytes > MAX_TEXT_BYTES {
            return Err(Error::runtime(format!("the result has more than {} MiB of text", MAX_TEXT_BYTES >> 20)));
        }
        Ok(text.to_string_lossy())
    }

    fn empty(&self) -> mlua::Result<Option<Value>> {
        if !self.keeps_empty_tables {
            return Ok(None);
        }
        self.original(&|input| {
            input.as_object().is_some_and(Map::is_empty) || input.as_array().is_some_and(Vec::is_empty)
        })
    }

    fn table(&mut self, table: &Table) -> mlua::Result<Value> {
        if self.ancestors.contains(table) {
            return Err(self.refuse("a table that contains itself"));
        }
        if self.ancestors.len() >= MAX_DEPTH {
            return Err(Error::runtime(format!("the result is nested more than {MAX_DEPTH} levels deep")));
        }
        self.ancestors.push(table.clone());
        let (mut fields, mut items, mut has_names) = (Vec::new(), Vec::new(), false);
        table.for_each(|key: mlua::Value, value: mlua::Value| {
            match key {
                mlua::Value::String(key) => {
                    let key = self.text(&key)?;
                    self.path.push(key);
                    let value = self.value(&value)?;
                    fields.extend(self.path.pop().zip(value));
                    has_names = true;
                }
                mlua::Value::Integer(index) => items.push((index, self.value(&value)?)),
                other => return Err(self.refuse(&format!("a {} as a key", other.type_name()))),
            }
            Ok(())
        })?;
        self.ancestors.pop();
        items.sort_by_key(|(index, _)| *index);
        if items.is_empty() {
            Ok(Value::from_iter(fields))
        } else if has_names || !items.iter().zip(1..).all(|((index, _), place)| *index == place) {
            Err(self.refuse("a list with gaps or named fields"))
        } else {
            Ok(items.into_iter().filter_map(|(_, item)| item).collect())
        }
    }

    /// A value that some input has at the current path, and that passes the test.
    fn original(&self, test: &dyn Fn(&Value) -> bool) -> mlua::Result<Option<Value>> {
        fn search<'v>(node: &'v Value, path: &[String], test: &dyn Fn(&Value) -> bool) -> Option<&'v Value> {
            match (node, path) {
                (_, []) if test(node) => Some(node),
                (Value::Array(items), _) => items.iter().find_map(|item| search(item, path, test)),
                (_, [key, rest @ ..]) => search(node.get(key)?, rest, test),
                (_, []) => None,
            }
        }
        self.budget.check()?;
        Ok(self.inputs.iter().find_map(|input| search(input, &self.path, test)).cloned())
    }

    fn refuse(&self, what: &str) -> Error {
        let place = if self.path.is_empty() { String::new() } else { format!(" at {}", self.path.join(".")) };
        Error::runtime(format!("the result has {what}{place}"))
    }
}
