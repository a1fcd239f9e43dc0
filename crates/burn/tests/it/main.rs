//! The burn adapter, against the stream that it wraps and burn's own loss and splitting.

mod epochs;
mod loss;

use std::process::Command;

/// It runs the example that a plain `cargo test` has just built. `--test it` alone does not build it.
#[test]
fn the_example_trains() {
    let example = std::env::current_exe().unwrap().with_file_name("../examples/transformer");
    let output = Command::new(example).arg("2").output().expect("the example is built");
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    print!("{text}");
    let losses: Vec<f64> =
        text.lines().map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    assert!(losses.len() == 3 && losses[2] < losses[0] - 1.0, "{text}");
}
