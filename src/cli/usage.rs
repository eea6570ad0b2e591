//! A command line that does not parse.

use super::Exit;
use super::output::print_json;
use crate::report::Summary;

/// Reports the error, or prints the help that was asked for.
pub fn report(error: clap::Error) -> Exit {
    let _ = error.print();
    if !error.use_stderr() {
        return Exit::DONE;
    }
    let is_given = |flag: &str| std::env::args_os().any(|word| word == flag);
    if is_given("--json") {
        print_json(&Summary::of_error(error.to_string()));
    }
    if is_given("--git-bisect") { Exit::BAD_INPUT.for_git_bisect() } else { Exit::BAD_INPUT }
}
