//! The `tensorkeep` command. It is a library too, so that the Python package can hold it.

fn main() -> std::process::ExitCode {
    tensorkeep_cli::run_with(std::env::args_os().collect()).into()
}
