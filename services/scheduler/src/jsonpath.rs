//! The part of kubectl's JSONPath that picks one value: fields, indexes and equality filters.

use fleetwake_json::Value;

/// The longest path that is read.
pub const MAX_PATH_BYTES: usize = 1024;

/// A path such as `{.conditions[?(@.type=="Ready")].status}`.
pub struct Path(Vec<Step>);

enum Step {
    Field(String),
    /// From the end if negative.
    Index(i64),
    /// The first item that has this text at this path.
    Where(Path, String),
}

impl Path {
    /// Reads one expression in braces; `None` if it uses anything else, or is too long.
    pub fn parse(text: &str) -> Option<Self> {
        let text = Some(text).filter(|text| text.len() <= MAX_PATH_BYTES)?;
        let inner = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
        Self::steps(inner.strip_prefix('$').unwrap_or(inner), true)
    }

    /// The value as kubectl prints it, if there is one.
    pub fn text_in(&self, root: &Value) -> Option<String> {
        let found = self.0.iter().try_fold(root, |node, step| match step {
            Step::Field(name) => node.get(name),
            Step::Index(index) => {
                let from = if *index < 0 { node.as_array()?.len() as i64 } else { 0 };
                node.get(usize::try_from(from + index).ok()?)
            }
            Step::Where(path, text) => node.as_array()?.iter().find(|item| path.text_in(item).as_ref() == Some(text)),
        })?;
        (!found.is_null()).then(|| found.as_str().map_or_else(|| found.to_string(), str::to_owned))
    }

    fn steps(mut rest: &str, may_filter: bool) -> Option<Self> {
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let (step, tail) = if let Some(filter) = rest.strip_prefix("[?(").filter(|_| may_filter) {
                let (test, tail) = filter.split_once(")]")?;
                let (path, wanted) = test.split_once("==")?;
                let wanted = wanted.trim();
                let wanted = unquoted(wanted).or_else(|| wanted.chars().all(is_plain).then_some(wanted))?;
                (Step::Where(Self::steps(path.trim().strip_prefix('@')?, false)?, wanted.to_owned()), tail)
            } else if let Some(bracket) = rest.strip_prefix('[') {
                let (inside, tail) = bracket.split_once(']')?;
                let field = unquoted(inside).map(|name| Step::Field(name.to_owned()));
                (field.or_else(|| inside.parse().ok().map(Step::Index))?, tail)
            } else {
                field(rest.strip_prefix('.')?)?
            };
            steps.push(step);
            rest = tail;
        }
        (!steps.is_empty()).then_some(Self(steps))
    }
}

/// A name up to the next step. A dot inside it is written `\.`.
fn field(text: &str) -> Option<(Step, &str)> {
    let ends = |(at, c): &(usize, char)| matches!(c, '.' | '[') && !text[..*at].ends_with('\\');
    let (name, tail) = text.split_at(text.char_indices().find(ends).map_or(text.len(), |(at, _)| at));
    let name = name.replace("\\.", ".");
    (!name.is_empty() && name.chars().all(is_plain)).then_some((Step::Field(name), tail))
}

fn is_plain(c: char) -> bool {
    c.is_alphanumeric() || "_-/.".contains(c)
}

fn unquoted(text: &str) -> Option<&str> {
    ['"', '\'']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote).filter(|s| !s.contains(quote)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_pick_what_kubectl_picks() {
        let status =
            fleetwake_json::json!({"job": {"id": "j1", "a.b": 7}, "all": [{"k": "x", "v": true}, {"k": "y", "v": 2}]});
        for (path, text) in [
            ("{ .job.id }", Some("j1")),
            ("{$.job['a.b']}", Some("7")),
            (r"{.job.a\.b}", Some("7")),
            ("{.all[0].v}", Some("true")),
            ("{.all[-1].k}", Some("y")),
            (r#"{.all[?(@.k=="y")].v}"#, Some("2")),
            ("{.all[?(@.v == 2)].k}", Some("y")),
            ("{.all[-3]}", None),
            ("{.job.missing}", None),
        ] {
            assert_eq!(Path::parse(path).unwrap().text_in(&status).as_deref(), text, "{path}");
        }
    }

    #[test]
    fn other_syntax_is_refused_rather_than_misread() {
        for path in [".a", "{}", "{..a}", "{.a[*]}", "{.*}", "{.a[0:2]}", "{.a}{.b}", "{.a[?(@.n>1)]}", "{.a['x','y']}"]
        {
            assert!(Path::parse(path).is_none(), "{path}");
        }
    }
}
