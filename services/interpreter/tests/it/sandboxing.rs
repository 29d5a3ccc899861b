//! A bad script fails its own call, with the reason, and nothing else.

use fleetwake_interpreter::{Interpreter, check_scripts};
use fleetwake_json::json;

use crate::{object, scripted, scripts::reflect};

const LONG: &str = "local s = 'a'; for i = 1, 20 do s = s .. s end;";

fn fails_with(body: &str, expected: &str) {
    let error = reflect(&object("Pool", json!({})), body).unwrap_err();
    assert!(error.contains(expected), "{body}: {error}");
}

#[test]
fn an_error_names_customization_operation_and_line() {
    fails_with("\nreturn it.spec.size", "customization c0: statusReflection, line 3: attempt to index field 'spec'");
    fails_with("\n\nrequire('kube').getResourceQuantity('lots')", "line 4: \"lots\" is not a quantity");
    fails_with("table.insert(nil, 1)", "line 2: attempt to get length");
    fails_with("error({})", "line 2");
}

#[test]
fn an_error_never_quotes_a_secret() {
    let secret = object("Secret", json!({"data": {"key": "hunter2"}}));
    for body in
        ["error(it.data.key:upper())", "return {[it.data.key] = print}", "require('kube').resourceAdd(it.data.key)"]
    {
        let error = reflect(&secret, body).unwrap_err();
        assert!(error.contains("withheld") && !error.to_lowercase().contains("hunter2"), "{error}");
    }
}

#[test]
fn a_script_reaches_nothing_outside_itself() {
    for name in [
        "dofile",
        "loadfile",
        "load",
        "loadstring",
        "getfenv",
        "setfenv",
        "getmetatable",
        "setmetatable",
        "rawset",
        "collectgarbage",
        "newproxy",
        "os.execute",
        "os.getenv",
        "os.remove",
        "string.rep",
        "string.gsub",
        "string.dump",
    ] {
        fails_with(&format!("{name}()"), &format!("line 2: {name} is not available"));
    }
    fails_with("require('io')", "no such module");
    let pool = object("Pool", json!({}));
    assert_eq!(reflect(&pool, "return {found = io or debug or package or coroutine}"), Ok(json!({})));
    for _ in 0..2 {
        assert_eq!(reflect(&pool, "calls = (calls or 0) + 1; return {calls = calls}"), Ok(json!({"calls": 1})));
    }
}

#[test]
fn a_script_that_would_never_end_is_stopped() {
    for body in [
        "while true do end",
        "while true do pcall(function() while true do end end) end",
        "while true do xpcall(error, function() while true do end end) end",
        "s:find('.*.*.*.*b')",
        "while true do s:find(s:sub(500000) .. 'b', 1, true) end",
        "table.insert({}, -2 ^ 31, 1)",
        "local t = {}; for i = 1, 50000 do t[i] = s end; table.sort(t)",
    ] {
        fails_with(&format!("{LONG} {body}"), "ran for more than 250 ms");
    }
    fails_with("while true do end", "line 2");
}

#[test]
fn a_script_that_would_fill_the_memory_or_the_stack_is_stopped() {
    fails_with(&format!("{LONG} local t = {{}}; for i = 1, 100 do t[i] = s end; table.concat(t)"), "more than 64 MiB");
    fails_with("local function f() return 1 + f() end; f()", "stack overflow");
    fails_with("local function f() table.sort({1, 2}, f) end; f()", "stack overflow");
    fails_with("local p = 'a?'; for i = 1, 18 do p = p .. p end; ('a'):find(p)", "too complex");
    fails_with("unpack({}, -2 ^ 31, 2 ^ 31 - 1)", "too many results");
    let many = "local t = {}; for i = 1, 7990 do t[i] = 'a' end; pcall(string.find, unpack(t)); return {}, unpack(t)";
    assert_eq!(reflect(&object("Pool", json!({})), many), Ok(json!({})));
}

#[test]
fn a_result_that_is_not_json_of_a_sane_size_is_refused() {
    fails_with("local t = {}; t.again = t; return t", "a table that contains itself at again");
    fails_with("local t = {1}; for i = 1, 500 do t = {a = t} end; return t", "nested more than 100 levels");
    fails_with("local t = {1}; for i = 1, 60 do t = {t, t} end; return {a = t}", "more than 250000 values");
    fails_with(&format!("{LONG} return {{a = {{s, s, s, s, s, s, s, s, s}}}}"), "more than 8 MiB of text");
    fails_with("return {a = {1, nil, 3}}", "a list with gaps or named fields at a");
    fails_with("return {a = 0 / 0}", "not finite at a");
    fails_with("return {a = print}", "a function at a");
}

#[test]
fn a_script_that_is_too_long_or_uses_goto_is_refused_before_it_runs() {
    for (source, problem) in [("-".repeat(300_000), "longer than 256 KiB"), ("\ngoto done\n::done::".into(), "line 2")]
    {
        let fleet = scripted("Pool", &[("healthInterpretation", &source)]);
        assert!(check_scripts(&fleet.customizations["c0"])[0].contains(problem));
        assert!(Interpreter::new(&fleet).health(&object("Pool", json!({}))).unwrap_err().to_string().contains(problem));
    }
}

#[test]
fn a_result_that_no_binding_or_work_could_store_is_refused() {
    type Call = fn(Interpreter, &fleetwake_json::Value) -> Option<fleetwake_interpreter::Error>;
    let many = |entry: &str| format!("local t = {{}}; for i = 1, 2001 do {entry} end");
    let reference = "t[i] = {apiVersion = 'v1', kind = 'Secret', name = 'n' .. i}";
    let cases: [(&str, String, Call, &str); 5] = [
        (
            "dependencyInterpretation",
            format!("function GetDependencies() {} return t end", many(reference)),
            |it, pool| it.dependencies(pool).err(),
            "at most 2000",
        ),
        (
            "componentResource",
            format!("function GetComponents() {} return t end", many("t[i] = {name = 'a', replicas = 1}")),
            |it, pool| it.components(pool).err(),
            "at most 64 components",
        ),
        (
            "replicaResource",
            format!("function GetReplicas() {} return 1, {{resourceRequest = t}} end", many("t['r' .. i] = 1")),
            |it, pool| it.replicas(pool).err(),
            "at most 64 resources",
        ),
        (
            "statusReflection",
            format!("function ReflectStatus() {LONG} return {{a = s}} end"),
            |it, pool| it.reflect_status(pool).err(),
            "at most 256 KiB",
        ),
        (
            "replicaRevision",
            format!("function ReviseReplica(it) {LONG} it.spec = {{s, s, s, s}}; return it end"),
            |it, pool| it.revise_replicas(pool.clone(), 1).err(),
            "at most 3072 KiB",
        ),
    ];
    for (field, source, call, problem) in cases {
        let error = call(Interpreter::new(&scripted("Pool", &[(field, &source)])), &object("Pool", json!({})));
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(problem)), "{field}: {error:?}");
    }
}
