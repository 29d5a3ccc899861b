//! A Lua 5.1 machine that lives for one call, reaches nothing outside itself, and is capped in time and memory.

use std::{rc::Rc, sync::LazyLock};

use fleetwake_json::Value;
use mlua::{Function, HookTriggers, Lua, LuaOptions, MultiValue, StdLib, VmState, chunk::ChunkMode};

use super::{
    budget::{Budget, OutOfTime},
    conversion::{Reader, to_lua},
    kube, strings,
};
use crate::limits::MAX_SCRIPT_BYTES;

const MEMORY_LIMIT_MIB: usize = 64;
/// The time is checked this often because one instruction can copy megabytes.
const INSTRUCTIONS_PER_CHECK: u32 = 100;
const MAX_MESSAGE_BYTES: usize = 512;
const CHUNK: &str = "=script";
/// How Lua's messages and tracebacks begin a position in the user's script.
const POSITION: &str = "script:";

/// Compiling it takes longer than most scripts do, so that is done once.
static PRELUDE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let compile =
        |lua: Lua| Ok(lua.load(include_str!("prelude.lua")).set_name("=prelude").into_function()?.dump(false));
    machine().and_then(compile).unwrap_or_default()
});

/// Why a script gave no result.
pub(super) struct Failure {
    pub line: Option<u32>,
    pub problem: String,
    pub may_quote_input: bool,
}

impl Failure {
    pub(super) fn plain(problem: String) -> Self {
        Self { line: None, problem, may_quote_input: false }
    }

    pub(super) fn quoting(mut problem: String) -> Self {
        problem.truncate(problem.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { line: None, problem: problem.replace(char::is_control, " "), may_quote_input: true }
    }
}

impl From<mlua::Error> for Failure {
    fn from(error: mlua::Error) -> Self {
        let mut cause = &error;
        while let mlua::Error::CallbackError { cause: inner, .. } = cause {
            cause = inner;
        }
        let failure = match cause {
            mlua::Error::MemoryError(_) => Self::plain(format!("the script used more than {MEMORY_LIMIT_MIB} MiB")),
            mlua::Error::SyntaxError { message, .. } | mlua::Error::RuntimeError(message) => {
                let message = message.split("\nstack traceback:").next().unwrap_or_default();
                let placed = message.strip_prefix(POSITION).or(message.strip_prefix("prelude:"));
                Self::quoting(placed.and_then(|rest| rest.split_once(": ")).map_or(message, |(_, it)| it).to_owned())
            }
            other => Self::quoting(other.to_string()),
        };
        let line = error.to_string().split(POSITION).skip(1).find_map(|rest| rest.split_once(':')?.0.parse().ok());
        Self { line, ..failure }
    }
}

/// Checks a script's syntax, and runs none of it.
pub(super) fn compile(source: &str) -> Result<(), Failure> {
    load(&machine()?, source)?;
    Ok(())
}

/// Runs a script, calls one of its functions, and returns the first two results.
pub(super) fn call(
    source: &str,
    function: &str,
    arguments: &[&Value],
    keeps_empty_tables: bool,
    budget: &Rc<Budget>,
) -> Result<[Value; 2], Failure> {
    let lua = machine()?;
    let inputs = arguments.iter().map(|argument| to_lua(&lua, argument)).collect::<Result<MultiValue, _>>()?;
    budget.start();
    let explain = |error: mlua::Error| match Failure::from(error) {
        failure if budget.is_spent() => Failure { line: failure.line, ..Failure::plain(OutOfTime.to_string()) },
        failure => failure,
    };
    let invoke = confine(&lua, budget)?;
    load(&lua, source)?.call::<()>(()).map_err(explain)?;
    let mlua::Value::Function(entry) = lua.globals().raw_get(function)? else {
        return Err(Failure::plain(format!("the script defines no function {function}")));
    };
    let (first, second): (mlua::Value, mlua::Value) = invoke.call((entry, inputs)).map_err(explain)?;
    let mut reader = Reader::new(arguments, keeps_empty_tables, budget);
    Ok([reader.read(&first)?, reader.read(&second)?])
}

fn machine() -> mlua::Result<Lua> {
    let lua = Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::OS, LuaOptions::default())?;
    lua.set_memory_limit(MEMORY_LIMIT_MIB << 20)?;
    Ok(lua)
}

fn load(lua: &Lua, source: &str) -> mlua::Result<Function> {
    if source.len() > MAX_SCRIPT_BYTES {
        return Err(mlua::Error::external(format!("the script is longer than {} KiB", MAX_SCRIPT_BYTES >> 10)));
    }
    // Lua does not verify bytecode, so only text is taken.
    lua.load(source.trim_start_matches('\u{feff}')).set_name(CHUNK).set_mode(ChunkMode::Text).into_function()
}

/// Takes away what a script may not use and starts the clock. Returns the function through which to call the script.
fn confine(lua: &Lua, budget: &Rc<Budget>) -> mlua::Result<Function> {
    strings::install(lua, budget)?;
    let clock = Rc::clone(budget);
    let check_time = lua.create_function(move |_, ()| clock.check())?;
    let prelude = lua.load(&PRELUDE[..]).set_mode(ChunkMode::Binary);
    let invoke = prelude.call((check_time, kube::library(lua, budget)?))?;
    let clock = Rc::clone(budget);
    let triggers = HookTriggers::new().every_nth_instruction(INSTRUCTIONS_PER_CHECK);
    lua.set_hook(triggers, move |lua, frame| {
        clock.note_memory(lua.used_memory());
        // The traceback of an error from a hook lacks the line that was running.
        clock.check().map(|()| VmState::Continue).map_err(|error| match frame.current_line() {
            Some(line) if frame.source().source.as_deref() == Some(CHUNK) => {
                mlua::Error::runtime(format!("{POSITION}{line}: {error}"))
            }
            _ => error,
        })
    })?;
    Ok(invoke)
}
