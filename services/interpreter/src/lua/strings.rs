//! `string.find`, `string.match` and `string.gmatch`, on a matcher that the time limit can stop.

use std::{ops::Range, rc::Rc};

use mlua::{IntoLuaMulti, Lua, LuaString, MultiValue, Table, Value};

use super::{
    budget::Budget,
    pattern::{Capture, Found, Matcher},
};

pub(super) fn install(lua: &Lua, budget: &Rc<Budget>) -> mlua::Result<()> {
    let library: Table = lua.globals().get("string")?;

    let clock = Rc::clone(budget);
    let find = move |lua: &Lua, (text, pattern, from, plain): (LuaString, LuaString, Option<i64>, Option<bool>)| {
        let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
        let (mut matcher, from) = (Matcher::new(&text, &pattern, &clock), offset(from, text.len()));
        let is_plain = plain == Some(true) || !pattern.iter().any(|byte| b"^$*+?.([%-".contains(byte));
        match if is_plain { matcher.find_literal(from)? } else { matcher.find(from, true)? } {
            Some(found) => (found.span.start + 1, found.span.end, captures(lua, &text, &found)?).into_lua_multi(lua),
            None => Value::Nil.into_lua_multi(lua),
        }
    };
    library.set("find", lua.create_function(find)?)?;

    let clock = Rc::clone(budget);
    let first = move |lua: &Lua, (text, pattern, from): (LuaString, LuaString, Option<i64>)| {
        let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
        let found = Matcher::new(&text, &pattern, &clock).find(offset(from, text.len()), true)?;
        matched(lua, &text, found)
    };
    library.set("match", lua.create_function(first)?)?;

    // The iterator's state lives in Lua, where the memory limit counts it.
    let clock = Rc::clone(budget);
    let step = move |lua: &Lua, state: Table| {
        let (text, pattern): (LuaString, LuaString) = (state.raw_get(1)?, state.raw_get(2)?);
        let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
        let found = Matcher::new(&text, &pattern, &clock).find(state.raw_get(3)?, false)?;
        if let Some(Found { span, .. }) = &found {
            state.raw_set(3, span.end + usize::from(span.is_empty()))?;
        }
        matched(lua, &text, found)
    };
    let iterate = "local step = ...
        function string.gmatch(text, pattern)
          local state = { text, pattern, 0 }
          return function() return step(state) end
        end";
    lua.load(iterate).set_name("=prelude").call(lua.create_function(step)?)
}

/// Where a search starts, from Lua's position, which counts from 1 or backwards from the end.
fn offset(position: Option<i64>, length: usize) -> usize {
    let (position, length) = (position.unwrap_or(1), length as i64);
    (if position < 0 { length + position } else { position - 1 }).clamp(0, length) as usize
}

/// The captures, or without any the whole match.
fn matched(lua: &Lua, text: &[u8], found: Option<Found>) -> mlua::Result<MultiValue> {
    match found {
        Some(found) if found.captures.is_empty() => slice(lua, text, found.span)?.into_lua_multi(lua),
        Some(found) => captures(lua, text, &found),
        None => Value::Nil.into_lua_multi(lua),
    }
}

fn captures(lua: &Lua, text: &[u8], found: &Found) -> mlua::Result<MultiValue> {
    let convert = |capture: &Capture| match *capture {
        Capture::Position(at) => Ok(Value::Number(at as f64 + 1.0)),
        Capture::Closed(start, end) => slice(lua, text, start..end),
        Capture::Open(_) => Err(mlua::Error::runtime("malformed pattern: a capture is not closed")),
    };
    found.captures.iter().map(convert).collect()
}

fn slice(lua: &Lua, text: &[u8], span: Range<usize>) -> mlua::Result<Value> {
    lua.create_string(&text[span]).map(Value::String)
}
