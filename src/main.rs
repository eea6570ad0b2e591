//! The `cushake` command.

fn main() -> std::process::ExitCode {
    cushake::cli::main()
}
