//! The `kube` module that scripts can require.

use std::rc::Rc;

use fleetwake_json::Value;
use fleetwake_schemas::{Quantity, json::to_json};
use mlua::{ExternalResult, Lua, Table};

use super::{
    budget::Budget,
    conversion::{Reader, to_lua},
};
use crate::native::{dependencies, replicas};

pub(super) fn library(lua: &Lua, budget: &Rc<Budget>) -> mlua::Result<Table> {
    let kube = lua.create_table()?;
    let clock = Rc::clone(budget);
    let requirements = move |lua: &Lua, template: Table| {
        to_lua(lua, &to_json(&replicas::requirements(&pod_spec(template, &clock)?).into_lua_err()?))
    };
    kube.set("accuratePodRequirements", lua.create_function(requirements)?)?;
    let clock = Rc::clone(budget);
    let needs = move |lua: &Lua, (template, namespace): (Table, Option<String>)| {
        let found = dependencies::of_pod(&pod_spec(template, &clock)?, namespace.as_deref().unwrap_or("default"));
        to_lua(lua, &to_json(&dependencies::in_order(found)))
    };
    kube.set("getPodDependencies", lua.create_function(needs)?)?;
    // The prelude extends this to any number of arguments.
    let add = |_: &Lua, (a, b)| Ok((quantity(a)? + quantity(b)?).to_string());
    kube.set("resourceAdd", lua.create_function(add)?)?;
    kube.set("getResourceQuantity", lua.create_function(|_, amount| Ok(quantity(amount)?.as_f64()))?)?;
    Ok(kube)
}

fn pod_spec(template: Table, budget: &Budget) -> mlua::Result<Value> {
    budget.check()?;
    Reader::new(&[], false, budget).read(&template.raw_get("spec")?)
}

fn quantity(amount: Option<String>) -> mlua::Result<Quantity> {
    amount.map_or(Ok(Quantity::default()), |amount| amount.parse().into_lua_err())
}
