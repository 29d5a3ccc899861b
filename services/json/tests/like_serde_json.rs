//! `serde_json` and `json-patch` are the reference: the same steps must give the same text.

use std::collections::BTreeMap;

use fastrand::Rng;
use fleetwake_json::{Map, Value, from_value, json, to_value};
use serde::{Deserialize, Serialize};

const KEYS: [&str; 11] =
    ["", "-", "+1", "a", "b", "0", "01", "a/b", "~", "é", "a key that is too long to be stored inline"];
const SCALARS: [&str; 9] =
    ["null", "true", "0", "-1", "1.0", "1e300", "18446744073709551615", r#""""#, r#""\n\u2028""#];

fn key(rng: &mut Rng) -> String {
    if rng.bool() { KEYS[rng.usize(..KEYS.len())].into() } else { rng.u8(..40).to_string() }
}

/// Its maps have keys in any order, some of them twice, and are on both sides of the size where look-ups change.
fn text(rng: &mut Rng, depth: usize) -> String {
    let size = if rng.u8(..8) == 0 { rng.usize(..50) } else { rng.usize(..4) };
    match rng.u8(..if depth == 0 { 1 } else { 4 }) {
        0 => SCALARS[rng.usize(..SCALARS.len())].into(),
        1 => format!("[{}]", Vec::from_iter((0..size).map(|_| text(rng, depth - 1))).join(",")),
        _ => format!(
            "{{{}}}",
            Vec::from_iter((0..size).map(|_| format!("{:?}:{}", key(rng), text(rng, depth - 1)))).join(",")
        ),
    }
}

fn pair(rng: &mut Rng) -> (Value, serde_json::Value) {
    let text = text(rng, 3);
    (text.parse().unwrap(), text.parse().unwrap())
}

fn pointer(rng: &mut Rng) -> String {
    let step = |rng: &mut Rng| if rng.bool() { key(rng).replace('~', "~0").replace('/', "~1") } else { "0".into() };
    let steps: String = (0..rng.usize(..3)).map(|_| format!("/{}", step(rng))).collect();
    steps.chars().skip(usize::from(rng.u8(..20) == 0)).collect()
}

#[test]
fn every_encoding_is_the_same_and_reads_back() {
    for seed in 0..1000 {
        let (ours, theirs) = pair(&mut Rng::with_seed(seed));
        assert_eq!((ours.to_string(), format!("{ours:#}")), (theirs.to_string(), format!("{theirs:#}")));
        let bytes = rmp_serde::to_vec_named(&ours).unwrap();
        assert_eq!(bytes, rmp_serde::to_vec_named(&theirs).unwrap());
        assert_eq!(rmp_serde::from_slice::<Value>(&bytes).unwrap(), ours);
        assert_eq!(to_value(&theirs).unwrap(), ours);
        assert_eq!(from_value::<serde_json::Value>(ours).unwrap(), theirs);
    }
}

#[test]
fn edits_give_the_same_and_leave_every_earlier_copy_as_it_was() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let ((mut ours, mut theirs), mut copies) = (pair(rng), Vec::new());
        for _ in 0..20 {
            copies.push((ours.clone(), theirs.to_string()));
            let (at, name, (new, their_new)) = (pointer(rng), key(rng), pair(rng));
            assert_eq!(ours.pointer(&at).map(Value::to_string), theirs.pointer(&at).map(ToString::to_string), "{at}");
            let Some(their_place) = theirs.pointer_mut(&at) else { continue };
            let place = ours.pointer_mut(&at).unwrap();
            assert_eq!(place[&name].to_string(), their_place[&name].to_string());
            match (rng.u8(..5), place.as_object_mut().zip(their_place.as_object_mut())) {
                (0, Some(_)) => (place[&name], their_place[&name]) = (new, their_new),
                (1, Some((map, theirs))) => assert_eq!(map.remove(&name).is_some(), theirs.remove(&name).is_some()),
                (2, Some((map, theirs))) => {
                    map.retain(|key, _| key < name.as_str());
                    theirs.retain(|key, _| *key < name);
                }
                (3, Some((map, theirs))) => {
                    map.extend(new.as_object().cloned().unwrap_or_default());
                    theirs.extend(their_new.as_object().cloned().unwrap_or_default());
                }
                _ => {
                    place.merge(&new);
                    json_patch::merge(their_place, &their_new);
                }
            }
            assert_eq!(ours.to_string(), theirs.to_string(), "seed {seed}");
        }
        copies.iter().for_each(|(copy, text)| assert_eq!(copy.to_string(), *text, "seed {seed}"));
    }
}

#[test]
fn large_map_is_the_same_before_and_after_it_gains_and_loses_keys() {
    let (rng, fields) = (&mut Rng::with_seed(1), || (0..100).map(|number| (number.to_string(), number)));
    let (mut ours, mut theirs): (Value, serde_json::Value) = (fields().collect(), fields().collect());
    for step in 0..2000 {
        let (earlier, text, name) = (ours.clone(), theirs.to_string(), rng.u16(..400).to_string());
        if step % 3 == 0 {
            let removed = theirs.as_object_mut().unwrap().remove(&name).and_then(|it| it.as_u64());
            assert_eq!(ours.as_object_mut().unwrap().remove(&name).and_then(|it| it.as_u64()), removed);
        } else {
            (ours[&name], theirs[&name]) = (step.into(), step.into());
        }
        if step % 100 == 0 {
            assert_eq!((earlier.to_string(), &ours), (text, &theirs.to_string().parse().unwrap()));
            assert_eq!(rmp_serde::to_vec(&ours).unwrap(), rmp_serde::to_vec(&theirs).unwrap());
        }
    }
    assert!(ours.as_object().unwrap().len() > 200);
}

#[test]
fn add_and_remove_succeed_and_fail_as_in_a_json_patch() {
    let mut done = 0;
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let ((mut ours, mut theirs), at) = (pair(rng), pointer(rng));
        let op = if rng.bool() { "add" } else { "remove" };
        let is_done = if op == "add" { ours.add_at(&at, json!(7)).is_some() } else { ours.remove_at(&at).is_some() };
        let patch = from_value::<json_patch::Patch>(json!([{"op": op, "path": at, "value": 7}]));
        assert_eq!(is_done, patch.is_ok_and(|patch| json_patch::patch(&mut theirs, &patch).is_ok()), "{op} {at}");
        assert_eq!(ours.to_string(), theirs.to_string());
        done += usize::from(is_done);
    }
    assert!(done > 500, "only {done} operations found their place");
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Unit,
    Newtype(Option<char>),
    Tuple(i8, f64),
    Struct { names: BTreeMap<String, u16> },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Known {
    shapes: Vec<Shape>,
    #[serde(flatten)]
    unknown: Map,
}

#[test]
fn types_convert_as_with_serde_json() {
    let names = BTreeMap::from([("a".into(), 1)]);
    let shapes = vec![
        Shape::Unit,
        Shape::Newtype(None),
        Shape::Newtype(Some('x')),
        Shape::Tuple(-1, 0.5),
        Shape::Struct { names },
    ];
    let known = Known { shapes, unknown: Map::from_iter([("z", json!([null])), ("a", json!({}))]) };
    let value = to_value(&known).unwrap();
    assert_eq!(value.to_string(), serde_json::to_value(&known).unwrap().to_string());
    assert_eq!(from_value::<Known>(value).unwrap(), known);
    for wrong in ["1", "{}", r#"{"shapes": null}"#, r#"{"shapes": ["Other"]}"#, r#"{"shapes": [{"Tuple": [300, 1]}]}"#]
    {
        let theirs = serde_json::from_value::<Known>(wrong.parse().unwrap()).unwrap_err();
        assert_eq!(from_value::<Known>(wrong.parse().unwrap()).unwrap_err().to_string(), theirs.to_string());
    }
}

#[test]
fn literal_takes_expressions_for_keys_and_values() {
    let (name, number) = ("b", 2);
    let literal = json!({"c": [null, -number, {}, [],], name: {"d": None::<u8>}, name.to_uppercase(): number + 1,});
    assert_eq!(literal.to_string(), r#"{"B":3,"b":{"d":null},"c":[null,-2,{},[]]}"#);
}

#[test]
fn size_that_the_input_only_announces_is_not_allocated() {
    for marker in [0xdd, 0xdf] {
        assert!(rmp_serde::from_slice::<Value>(&[marker, 0xff, 0xff, 0xff, 0xff]).is_err());
    }
}
