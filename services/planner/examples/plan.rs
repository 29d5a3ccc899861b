//! `plan -f PATH... [-o json|yaml]`, without the rest of the command line.

use std::{io, path::PathBuf};

use fleetwake_planner::{Input, Options, Plan};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().collect();
    let values = |flag: &'static str| args.windows(2).filter(move |pair| pair[0] == flag).map(|pair| pair[1].as_str());
    let paths: Vec<_> = values("-f").map(PathBuf::from).collect();
    let input = Input::from_paths(&paths).map_err(|error| error.to_string())?;
    let plan = Plan::offline(input, Options::default()).map_err(|error| error.to_string())?;
    plan.notes().for_each(|note| eprintln!("note: {note}"));
    let out = &mut io::BufWriter::new(io::stdout());
    match values("-o").next() {
        Some("json") => plan.write_json(out)?,
        Some("yaml") => plan.write_yaml(out)?,
        _ => plan.write_text(out, args.iter().any(|arg| arg == "--explain"))?,
    }
    Ok(())
}
