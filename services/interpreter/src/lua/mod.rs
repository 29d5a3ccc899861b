//! Running a customization's scripts, and checking what they return.

mod budget;
mod conversion;
mod kube;
mod pattern;
mod sandbox;
mod strings;
mod turns;

use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Reference,
    binding::{Component, Dependency},
    customization::Customization,
    json::{self, Untyped},
    limits::MAX_MANIFEST_BYTES,
};
use serde::de::DeserializeOwned;

use crate::{
    Error, Replicas,
    error::at,
    limits::{MAX_COMPONENTS, MAX_REFLECTED_BYTES, MAX_STATUS_BYTES},
    native::dependencies::is_whole,
    operation::Operation,
};
use sandbox::Failure;

/// The scripts of a customization that do not compile, each with its field and line.
pub fn check_scripts(customization: &Customization) -> Vec<String> {
    let check = |operation: Operation| {
        let hook = Hook::of(customization, operation)?;
        let failure = sandbox::compile(hook.source).err()?;
        Some(format!("spec.customizations.{}.luaScript{}: {}", hook.field, at(failure.line), failure.problem))
    };
    Operation::ALL.into_iter().filter_map(check).collect()
}

/// One script of one customization.
pub(crate) struct Hook<'a> {
    customization: &'a str,
    /// The version that the customization targets.
    pub(crate) api_version: &'a str,
    operation: Operation,
    field: &'static str,
    function: &'static str,
    source: &'a str,
}

impl<'a> Hook<'a> {
    pub(crate) fn of(customization: &'a Customization, operation: Operation) -> Option<Self> {
        let (field, function, script) = operation.script(&customization.spec.customizations);
        let source = script.as_ref().map(|script| &script.lua_script).filter(|source| !source.is_empty())?;
        let api_version = &customization.spec.target.api_version;
        Some(Self { customization: &customization.metadata.name, api_version, operation, field, function, source })
    }

    pub(crate) fn replicas(&self, object: &Value) -> Result<Replicas, Error> {
        self.run(&[object], |[count, requirements]| {
            let count = count.as_f64().filter(|count| (0.0..=f64::from(i32::MAX)).contains(count));
            let count = count.ok_or_else(|| self.expected("a number of replicas, 0 or more"))? as i32;
            Ok(Replicas { count, requirements: self.typed(requirements, "requirements or nil as its second result")? })
        })
    }

    pub(crate) fn components(&self, object: &Value) -> Result<Vec<Component>, Error> {
        self.run(&[object], |[result, _]| {
            if result.items().len() > MAX_COMPONENTS {
                return Err(self.expected(&format!("at most {MAX_COMPONENTS} components")));
            }
            let result = self.within(result, MAX_REFLECTED_BYTES)?;
            let components: Vec<Component> =
                if result.is_null() { Vec::new() } else { self.list(result, "a list of components")? };
            let is_valid = components.iter().all(|component| component.replicas >= 0);
            is_valid.then_some(components).ok_or_else(|| self.expected("components with 0 or more replicas"))
        })
    }

    /// Runs a script that returns its first argument, changed.
    pub(crate) fn edit(&self, object: &Value, argument: &Value) -> Result<Value, Error> {
        self.run(&[object, argument], |[edited, _]| {
            let edited = self.within(edited, MAX_MANIFEST_BYTES)?;
            let is_same = Reference::of(&edited) == Reference::of(object);
            is_same.then_some(edited).ok_or_else(|| self.expected("the object, with its kind, namespace and name"))
        })
    }

    pub(crate) fn reflect(&self, observed: &Value) -> Result<Value, Error> {
        self.run(&[observed], |[status, _]| {
            let status = self.within(status, MAX_REFLECTED_BYTES)?;
            status.is_object().then_some(status).ok_or_else(|| self.expected("a table of fields"))
        })
    }

    pub(crate) fn is_healthy(&self, observed: &Value) -> Result<bool, Error> {
        self.run(&[observed], |[verdict, _]| verdict.as_bool().ok_or_else(|| self.expected("true or false")))
    }

    pub(crate) fn aggregate(&self, template: &Value, items: &Value) -> Result<Value, Error> {
        self.run(&[template, items], |[mut object, _]| match object.get_mut("status").map(Value::take) {
            Some(status) if status.is_object() => self.within(status, MAX_STATUS_BYTES),
            None if object.kind() == template.kind() => Ok(json!({})),
            _ => Err(self.expected("the object, with a table of fields as its status")),
        })
    }

    pub(crate) fn dependencies(&self, object: &Value) -> Result<Vec<Dependency>, Error> {
        const EXPECTED: &str = "a list of references, each with apiVersion, kind, and a name or labelSelector";
        self.run(&[object], |[result, _]| {
            let found: Vec<Dependency> = self.list(result, EXPECTED)?;
            found.iter().all(is_whole).then_some(found).ok_or_else(|| self.expected(EXPECTED))
        })
    }

    fn run<T>(&self, arguments: &[&Value], read: impl FnOnce([Value; 2]) -> Result<T, Failure>) -> Result<T, Error> {
        let keeps_empty_tables = matches!(self.operation, Operation::Revision | Operation::Retention);
        let call = |budget: &_| sandbox::call(self.source, self.function, arguments, keeps_empty_tables, budget);
        turns::run(self.customization, call).and_then(read).map_err(|failure| {
            // A script can put a Secret's bytes into a message in any form, so no filter would be safe.
            let is_withheld = failure.may_quote_input && arguments.iter().any(|argument| argument.is_secret());
            let withheld = "the script failed; its message is withheld because the object is a Secret";
            Error::Script {
                customization: self.customization.to_owned(),
                operation: self.field,
                line: failure.line,
                problem: if is_withheld { withheld.to_owned() } else { failure.problem },
            }
        })
    }

    fn expected(&self, what: &str) -> Failure {
        Failure::plain(format!("{} must return {what}", self.function))
    }

    fn within(&self, result: Value, bytes: usize) -> Result<Value, Failure> {
        let fits = json::size(&result) <= bytes;
        fits.then_some(result).ok_or_else(|| self.expected(&format!("at most {} KiB", bytes >> 10)))
    }

    fn typed<T: DeserializeOwned>(&self, result: Value, what: &str) -> Result<T, Failure> {
        fleetwake_json::from_value(result)
            .map_err(|error| Failure::quoting(format!("{}: {error}", self.expected(what).problem)))
    }

    /// Lua has one empty table for both lists and maps.
    fn list<T: DeserializeOwned>(&self, result: Value, what: &str) -> Result<Vec<T>, Failure> {
        if result == json!({}) { Ok(Vec::new()) } else { self.typed(result, what) }
    }
}
