//! The `cfleetd` program. All of its code is in the library, where tests can reach it.

fn main() -> std::process::ExitCode {
    cfleetd::main()
}
