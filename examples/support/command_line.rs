//! What the command lines of the frameworks' examples share.

use std::error::Error;
use std::process::exit;

use pico_args::Arguments;

pub type Parsed<T> = Result<T, Box<dyn Error>>;

/// Exits after `--help` or a mistake, such as an argument that `parse` leaves.
pub fn read<T>(usage: &str, parse: impl FnOnce(&mut Arguments) -> Parsed<T>) -> T {
    let mut arguments = Arguments::from_env();
    if arguments.contains(["-h", "--help"]) {
        println!("{usage}");
        exit(0);
    }
    let parsed = parse(&mut arguments).and_then(|options| match arguments.finish().first() {
        Some(extra) => Err(format!("unexpected argument `{}`", extra.display()).into()),
        None => Ok(options),
    });
    parsed.unwrap_or_else(|error| {
        eprintln!("error: {error}\n\n{usage}");
        exit(2)
    })
}

/// Whether `--bug` is given. `name` is the only one that it may name.
pub fn has_bug(arguments: &mut Arguments, name: &str) -> Parsed<bool> {
    match arguments.opt_value_from_str::<_, String>("--bug")? {
        Some(other) if other != name => {
            Err(format!("unknown bug `{other}`; expected `{name}`").into())
        }
        bug => Ok(bug.is_some()),
    }
}
