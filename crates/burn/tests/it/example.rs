//! These run the example that a plain `cargo test` has just built. `--test it` alone does not build it.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use burn::module::{Module, ModuleVisitor, Param};
use burn::nn::transformer::{TransformerEncoder, TransformerEncoderConfig};
use burn::nn::{Embedding, EmbeddingConfig, Linear, LinearConfig};
use burn::prelude::{Device, Tensor};
use burn::store::ModuleRecord;

fn transformer(out: &Path, devices: usize) -> Command {
    let mut command = Command::new(env::current_exe().unwrap().with_file_name("../examples/transformer"));
    command.args(["4", "--devices", &devices.to_string(), "--out"]).arg(out);
    command
}

fn finish(out: &Path, devices: usize) -> String {
    let output = transformer(out, devices).output().expect("the example is built");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The bits of the last epoch's weights. The files themselves differ in the weights' random ids.
fn weights(out: &Path) -> Vec<u32> {
    #[derive(Module, Debug)]
    struct Model {
        tokens: Embedding,
        places: Embedding,
        layers: TransformerEncoder,
        output: Linear,
    }
    struct Bits(Vec<u32>);
    impl ModuleVisitor for Bits {
        fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
            self.0.extend(param.val().into_data().iter::<f32>().map(f32::to_bits));
        }
    }
    let (device, mut bits) = (&Device::flex(), Bits(Vec::new()));
    let model = Model {
        tokens: EmbeddingConfig::new(257, 32).init(device),
        places: EmbeddingConfig::new(16, 32).init(device),
        layers: TransformerEncoderConfig::new(32, 64, 2, 1).init(device),
        output: LinearConfig::new(32, 257).init(device),
    };
    model.load_record(ModuleRecord::load(out.join("checkpoint/model-4.bpk")).unwrap()).visit(&mut bits);
    bits.0
}

#[test]
fn it_learns_and_ends_with_the_same_weights_after_sigkill_on_one_device_and_on_two() {
    let folder = tempfile::tempdir().unwrap();
    let calm = folder.path().join("calm");
    finish(&calm, 1);
    let losses = [1, 4].map(|epoch| crate::table_model::logged(&calm, "train", epoch, "Loss"));
    assert!(losses[1] < losses[0] - 0.5, "{losses:?}");

    for devices in [1, 2] {
        let out = folder.path().join(devices.to_string());
        // The first kill aims at the middle of an epoch, and the second at the saving of a checkpoint.
        for sign in ["train/epoch-2/Loss.log", "checkpoint/loader-3.ckpt"] {
            let mut child = transformer(&out, devices).stdout(Stdio::null()).spawn().unwrap();
            let is_due =
                || out.join("checkpoint/scheduler-1.bpk").exists() && fs::metadata(out.join(sign)).is_ok();
            while !is_due() && child.try_wait().unwrap().is_none() {
                thread::sleep(Duration::from_millis(1));
            }
            child.kill().unwrap();
            assert_eq!(child.wait().unwrap().signal(), Some(9));
        }
        assert!(finish(&out, devices).starts_with("resuming after epoch"));
        assert!(weights(&out) == weights(&calm), "on {devices} devices");
    }
}
