//! These run the example that a plain `cargo test` has just built. `--test it` alone does not build it.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use candle_core::Device;

const TINY: &str = "--width 16 --layers 1 --seq-len 16 --batch-size 8 --learning-rate 0.02 --eval-tokens 600 \
                    --save-every 3 --max-length 60";

fn gpt(state: &Path, flags: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap().with_file_name("../examples/gpt"));
    command.args(TINY.split_whitespace()).args(flags.split_whitespace()).arg("--state").arg(state);
    command
}

/// Its output or, if it failed, its error.
fn finish(command: &mut Command) -> Result<String, String> {
    let output = command.output().expect("the example is built");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn held_out_losses(output: &str) -> Vec<f64> {
    output.lines().filter_map(|line| line.strip_prefix("held-out loss ")?.parse().ok()).collect()
}

#[test]
fn it_learns_a_sentence_by_heart_and_stops_at_its_end() {
    let folder = tempfile::tempdir().unwrap();
    let text = folder.path().join("text");
    fs::write(&text, "The quick brown fox.\n\n".repeat(60)).unwrap();
    let mut command = gpt(&folder.path().join("state"), "--steps 60 --temperature 0 --min-length 0");
    let output = finish(command.args(["--prompt", "The quick brown f", "--text"]).arg(text)).unwrap();
    // A model that saw only the last byte could not get below (3 ln 3 + 2 ln 2) / 21, which is 0.22.
    assert!(held_out_losses(&output)[1] < 0.2, "{output}");
    assert!(output.ends_with("---\nThe quick brown fox.\n"), "{output}");
}

#[test]
fn the_loss_falls_and_three_kills_leave_the_weights_bit_identical() {
    let folder = tempfile::tempdir().unwrap();
    let (calm, crashed) = (folder.path().join("calm"), folder.path().join("crashed"));
    let expected = finish(&mut gpt(&calm, "--steps 60 --workers 2")).unwrap();
    let losses = held_out_losses(&expected);
    println!("held-out loss: {losses:?}");
    assert!(losses[1] < losses[0] - 1.0, "{expected}");

    // A line comes just before its save, so the shorter delays aim at the save and the longer at a step.
    let mut saved = 0;
    for (workers, step, delay) in [(1, 9, 1), (4, 21, 0), (0, 33, 15)] {
        let flags = format!("--steps 60 --workers {workers}");
        let mut child = gpt(&crashed, &flags).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        if saved > 0 {
            assert_eq!(lines.next().unwrap(), format!("resumed at step {saved}"));
        }
        assert!(lines.any(|line| line.starts_with(&format!("step {step} "))));
        thread::sleep(Duration::from_millis(delay));
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(9));
        saved = tokenfeed_candle::load(&crashed, &Device::Cpu).unwrap().1.step();
        println!("killed after step {step} on {workers} workers, with step {saved} saved");
        assert!((step - 3..60).contains(&saved));
    }
    let resumed = finish(&mut gpt(&crashed, "--steps 60 --workers 3")).unwrap();
    assert!(resumed.starts_with(&format!("resumed at step {saved}\n")), "{resumed}");

    let [calm, crashed] = [calm, crashed].map(|path| tokenfeed_candle::load(path, &Device::Cpu).unwrap());
    assert_eq!((calm.1.step(), calm.0.len()), (60, 27));
    assert_eq!((crashed.1.step(), crashed.0.len()), (60, 27));
    for (name, tensor) in &calm.0 {
        let [ours, theirs] = [tensor, &crashed.0[name]].map(|tensor| {
            tensor.flatten_all().unwrap().to_vec1::<f32>().unwrap().into_iter().map(f32::to_bits)
        });
        assert!(ours.eq(theirs), "{name} differs");
    }
    let [expected, resumed] = [&expected, &resumed].map(|output| output.split_once("---\n").unwrap().1);
    assert!(expected.chars().count() > 20 && expected == resumed, "{expected:?} and {resumed:?}");
}

#[test]
fn it_trains_on_the_users_text_and_refuses_to_resume_on_anything_else() {
    let folder = tempfile::tempdir().unwrap();
    let (state, text) = (folder.path().join("state"), folder.path().join("my text.txt"));
    let run = |flags: &str| finish(gpt(&state, &format!("--max-length 1 {flags}")).arg("--text").arg(&text));
    assert!(run("").unwrap_err().contains("my text.txt"));
    fs::write(&text, "The quick brown fox.\n\n".repeat(40)).unwrap();
    assert!(run("--steps 2 --prompt The").unwrap().contains("---\nThe"));

    for (flags, message) in [("--seed 1", "seed"), ("--layers 2", "another model"), ("--top-p 2", "--top-p")]
    {
        assert!(run(flags).unwrap_err().contains(message), "{flags}");
    }
    fs::write(&text, "\u{feff}".to_owned() + &"The quick brown fox.\r\n\r\n".repeat(40)).unwrap();
    assert!(run("--steps 3").unwrap().starts_with("resumed at step 2"));
    fs::write(&text, "A slow green turtle.\n\n".repeat(40)).unwrap();
    assert!(run("--steps 4").unwrap_err().contains("cannot resume"));
}
