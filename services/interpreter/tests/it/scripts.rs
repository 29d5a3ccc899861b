//! What scripts can say about a kind.

use fleetwake_interpreter::{Counting, Interpreter, Rollup, check_scripts};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{binding::Health, json::to_json};

use crate::{NOW, object, reports, scripted};

/// What `ReflectStatus` with this body, which starts on line 2, gives for an object.
pub fn reflect(object: &Value, body: &str) -> Result<Value, String> {
    let source = format!("function ReflectStatus(it)\n{body}\nend");
    let fleet = scripted(object["kind"].as_str().unwrap(), &[("statusReflection", &source)]);
    Interpreter::new(&fleet).reflect_status(object).map(Option::unwrap).map_err(|error| error.to_string())
}

#[test]
fn the_first_script_replaces_the_built_in_rule_for_its_operation_alone() {
    let fleet = scripted(
        "Deployment",
        &[
            ("replicaResource", "function GetReplicas(it) return 7, {resourceRequest = {cpu = 0.5}} end"),
            ("replicaResource", "function GetReplicas(it) return 8 end"),
            ("healthInterpretation", "\u{feff}function InterpretHealth(it)\r\n return true\r\nend"),
            ("componentResource", "function GetComponents(it) return {{name = 'a', replicas = 2}} end"),
        ],
    );
    let (interpreter, web) = (Interpreter::new(&fleet), object("Deployment", json!({"spec": {"replicas": 1}})));
    let replicas = interpreter.replicas(&web).unwrap().unwrap();
    assert_eq!(
        (replicas.count, to_json(&replicas.requirements)),
        (7, json!({"resourceRequest": {"cpu": "500m"}, "namespace": "shop"}))
    );
    assert_eq!(interpreter.health(&web), Ok(Health::Healthy));
    assert_eq!(to_json(&interpreter.components(&web).unwrap()), json!([{"name": "a", "replicas": 2}]));
    assert_eq!(interpreter.revise_replicas(web, 3).unwrap()["spec"]["replicas"], 3);
}

#[test]
fn values_that_a_script_does_not_touch_come_back_as_they_were() {
    let fleet = scripted(
        "Pool",
        &[
            ("replicaRevision", "function ReviseReplica(it, n) it.spec.size = n; it.spec.new = {}; return it end"),
            ("retention", "function Retain(it, live) it.spec.own = live.spec.own; return it end"),
        ],
    );
    let mut pool = object(
        "Pool",
        json!({"spec": {
            "map": {}, "list": [], "steps": [{"with": {}}, {}, {"args": []}], "text": "12", "blank": "", "off": false,
            "ratio": 0.25, "large": 4_000_000_000_i64, "huge": 9_007_199_254_740_993_i64,
        }}),
    );
    let revised = Interpreter::new(&fleet).revise_replicas(pool.clone(), 2).unwrap();
    pool["spec"]["size"] = 2.into();
    assert_eq!(revised, pool);
    let retained = Interpreter::new(&fleet).retain(revised, &object("Pool", json!({"spec": {"own": []}}))).unwrap();
    pool["spec"]["own"] = json!([]);
    assert_eq!(retained, pool);
    assert_eq!(reflect(&pool, "return {map = it.spec.map, half = 4 / 2}"), Ok(json!({"half": 2})));
}

#[test]
fn all_dependency_scripts_are_united() {
    let fleet = scripted(
        "Pool",
        &[
            ("dependencyInterpretation", "function GetDependencies(it) return {} end"),
            (
                "dependencyInterpretation",
                "function GetDependencies(it) return require('kube').getPodDependencies(it, nil) end",
            ),
            (
                "dependencyInterpretation",
                "function GetDependencies(it) return {{apiVersion = 'v1', kind = 'Secret', name = 'a'}} end",
            ),
        ],
    );
    let found =
        Interpreter::new(&fleet).dependencies(&object("Pool", json!({"spec": {"serviceAccountName": "robot"}})));
    let names: Vec<_> = found.unwrap().iter().map(|it| format!("{}/{}", it.namespace, it.name)).collect();
    assert_eq!(names, ["/a", "default/robot"]);
}

#[test]
fn a_script_adds_up_status_but_cannot_observe_a_generation_that_a_copy_lacks() {
    let source = "function AggregateStatus(it, items)
        it.status = {busy = 0, observedGeneration = it.metadata.generation}
        for _, item in ipairs(items or {}) do it.status.busy = it.status.busy + item.status.busy end
        return it end";
    let fleet = scripted("Pool", &[("statusAggregation", source)]);
    let template = &object("Pool", json!({"metadata": {"generation": 3}, "status": {"observedGeneration": 2}}));
    let mut copies = reports(template, &[json!({"busy": 5}), json!({"busy": 2})]);
    let run = |copies| {
        Interpreter::new(&fleet).aggregate(Rollup {
            template,
            copies,
            is_placed: true,
            counting: Counting::Sum,
            now: NOW,
        })
    };
    assert_eq!(run(copies.clone()), Ok(Some(json!({"busy": 7, "observedGeneration": 3}))));
    copies[0].is_current = false;
    assert_eq!(run(copies), Ok(Some(json!({"busy": 7, "observedGeneration": 2}))));
    assert_eq!(run(Vec::new()).unwrap().unwrap()["busy"], 0);
}

#[test]
fn the_libraries_work_as_in_any_lua() {
    let pool = object("Pool", json!({"spec": {"containers": [{"resources": {"limits": {"cpu": "1500m"}}}]}}));
    for (expression, expected) in [
        ("kube.resourceAdd('1Gi', nil, '512Mi'), kube.resourceAdd()", json!(["1536Mi", "0"])),
        ("kube.getResourceQuantity('250m'), kube.getResourceQuantity(nil)", json!([0.25, 0])),
        ("kube.accuratePodRequirements(it).resourceRequest.cpu, kube.accuratePodRequirements({})", json!(["1500m"])),
        ("os.date('!%Y', 0), os.time() > 0, ('%d'):format(3), math.ceil(1.5)", json!(["1970", true, "3", 2])),
        ("pcall(error, 'x')", json!([false, "x"])),
        ("xpcall(function() error('x', 0) end, string.upper)", json!([false, "X"])),
        (
            "(function(t) table.insert(t, 1); table.insert(t, 1, 2); return table.remove(t, 2), unpack(t) end)({3})",
            json!([3, 2, 1]),
        ),
        (
            "(function(t) table.sort(t); table.sort(t, function(a, b) return a > b end); return unpack(t) end)({2, 3, 1})",
            json!([3, 2, 1]),
        ),
        (
            "(function(all) for k, v in ('a=1,b=2'):gmatch('(%w+)=(%w+)') do all = all .. v .. k end; return all end)('')",
            json!(["1a2b"]),
        ),
    ] {
        let result = reflect(&pool, &format!("local kube = require('kube'); return {{all = {{{expression}}}}}"));
        assert_eq!(result, Ok(json!({"all": expected})), "{expression}");
    }
}

#[test]
fn patterns_match_exactly_what_luas_own_matcher_does() {
    const PIECES: [&str; 22] = [
        "a", "b", ".", "%a", "%D", "%.", "[ab]", "[^a-b]", "[]%d-]", "*", "+", "-", "?", "(a*)", "(.)", "()", "(.-)",
        "^", "$", "%b()", "%f[%w]", "%1",
    ];
    const BODY: &str = "local function show(ok, ...)
          local all = {...}
          for i = 1, select('#', ...) do all[i] = tostring(all[i]) end
          return ok and table.concat(all, ',') or 'error'
        end
        local function every(text, pattern)
          local all = ''
          for first in text:gmatch(pattern) do all = all .. first .. ';' end
          return all
        end
        local text, pattern, from = it.text, it.pattern, it.from
        return {shown = show(pcall(string.find, text, pattern, from)) .. '|' .. show(pcall(every, text, pattern))
          .. '|' .. show(pcall(string.match, text, pattern, from)) .. '|' .. show(true, text:find(pattern, from, true))}";
    let (stock, mut random) = (mlua::Lua::new(), fastrand::Rng::with_seed(2));
    for _ in 0..1000 {
        let pattern: String = (0..random.usize(..5)).map(|_| random.choice(PIECES).unwrap()).collect();
        let text: String =
            (0..random.usize(..8)).filter_map(|_| random.choice(['a', 'b', '1', '(', ')', '.'])).collect();
        let from = random.i32(-4..6);
        let source = format!("local it = {{text = {text:?}, pattern = {pattern:?}, from = {from}}}\n{BODY}");
        let expected: String = stock.load(source).eval::<mlua::Table>().unwrap().get("shown").unwrap();
        let input = object("Pool", json!({"text": text, "pattern": pattern, "from": from}));
        assert_eq!(reflect(&input, BODY), Ok(json!({"shown": expected})), "{input}");
    }
}

#[test]
fn a_wrong_result_says_what_was_expected() {
    let pool = object("Pool", json!({}));
    let fleet = scripted(
        "Pool",
        &[
            ("replicaResource", "function GetReplicas(it) return -1 end"),
            ("replicaRevision", "function ReviseReplica(it) it.metadata.name = 'other'; return it end"),
            ("healthInterpretation", "function InterpretHealth(it) return 1 end"),
            (
                "dependencyInterpretation",
                "function GetDependencies(it) return {{apiVersion = 'v1', kind = 'Secret'}} end",
            ),
            ("statusReflection", "function Reflect(it) end"),
        ],
    );
    let interpreter = Interpreter::new(&fleet);
    for (error, expected) in [
        (
            interpreter.replicas(&pool).unwrap_err(),
            "customization c0: replicaResource: GetReplicas must return a number",
        ),
        (interpreter.revise_replicas(pool.clone(), 1).unwrap_err(), "namespace and name"),
        (interpreter.health(&pool).unwrap_err(), "true or false"),
        (interpreter.dependencies(&pool).unwrap_err(), "a name or labelSelector"),
        (interpreter.reflect_status(&pool).unwrap_err(), "no function ReflectStatus"),
    ] {
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn a_script_that_does_not_compile_is_reported_with_field_and_line() {
    let fleet =
        scripted("Pool", &[("retention", "function Retain(a, b)\n return a +\nend"), ("retention", "error('x')")]);
    let expected = "spec.customizations.retention.luaScript, line 3: unexpected symbol near 'end'";
    assert_eq!(check_scripts(&fleet.customizations["c0"]), [expected]);
    assert_eq!(check_scripts(&fleet.customizations["c1"]), [""; 0]);
}

#[test]
fn a_script_serves_every_version_of_its_kind_that_has_none_of_its_own() {
    let verdict = |it| format!("function InterpretHealth() return {it} end");
    let mut fleet =
        scripted("Pool", &[("healthInterpretation", &verdict(false)), ("healthInterpretation", &verdict(true))]);
    std::sync::Arc::make_mut(fleet.customizations.get_mut("c1").unwrap()).spec.target.api_version =
        "example.com/v2".into();
    for (version, health) in [
        ("example.com/v1", Health::Unhealthy),
        ("example.com/v2", Health::Healthy),
        ("example.com/v3", Health::Unhealthy),
        ("other.example.com/v1", Health::Healthy),
    ] {
        let pool = json!({"apiVersion": version, "kind": "Pool"});
        assert_eq!(Interpreter::new(&fleet).health(&pool), Ok(health), "{version}");
    }
}
