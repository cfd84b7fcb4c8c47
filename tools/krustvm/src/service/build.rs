// SPDX-License-Identifier: GPL-2.0-only
//! `krustvm service build`. The image has the parts that the file names, and no other.
//!
//! Its payload is a kernel, a page with the configuration, and the program of the sandboxes.

use std::io::{Error, Result};
use std::path::Path;

use krustvm_format::paravisor::split_shim;
use krustvm_format::{PAGE, Policy, calls};
use krustvm_service::config::{GRANTED_BYTES, MOST_PROGRAM_BYTES};
use serde_json::json;
use zerocopy::IntoBytes;

use super::file::Driver;
use super::plan::{Plan, padded};
use crate::fields::Fields;
use crate::files::{self, at};
use crate::image::contents::{Contents, refuse_to_replace_other_files};
use crate::image::{self, Kernel};
use crate::keys;

pub struct Inputs<'a> {
    pub file: &'a Path,
    pub key: &'a Path,
    pub shim: Option<&'a Path>,
    /// A folder with other parts than this command's own.
    pub parts: Option<&'a Path>,
}

struct Part {
    name: &'static str,
    built_in: &'static [u8],
}

macro_rules! part {
    ($name:literal) => {
        Part {
            name: $name,
            built_in: include_bytes!(concat!(env!("OUT_DIR"), "/", $name)),
        }
    };
}

impl Part {
    fn read(&self, folder: Option<&Path>) -> Result<Vec<u8>> {
        match folder {
            Some(folder) => files::read_small(&folder.join(format!("{}.bin", self.name))),
            None if self.built_in.is_empty() => Err(Error::other(
                "this krustvm was built without services; pass --parts the folder from `make service-parts`",
            )),
            None => Ok(self.built_in.into()),
        }
    }
}

/// Gives the image's measurement, and the bytes of its parts.
pub fn build(inputs: &Inputs, output: &Path) -> Result<Fields> {
    refuse_to_replace_other_files(output)?;
    let (key, path) = (keys::private(inputs.key)?, inputs.file);
    let text =
        files::decode(&files::read_small(path)?).ok_or_else(|| at(path)("it is not text"))?;
    let folder = path.parent().unwrap_or(path);
    let plan = Plan::parse(&text, folder, &key.verifying_key()).map_err(at(path))?;

    let [kernel_part, program_part] = match plan.driver {
        Driver::Igb => [part!("igb"), part!("net")],
        Driver::Nvme if plan.is_encrypted => [part!("nvme-keys"), part!("block-xts")],
        Driver::Nvme => [part!("nvme"), part!("block")],
    };
    let (kernel, program) = (
        kernel_part.read(inputs.parts)?,
        program_part.read(inputs.parts)?,
    );
    let whole_shim = image::shim(inputs.shim)?;
    let contents = Contents {
        name: padded(plan.name),
        version: plan.version,
        policy: policy(&plan),
        dma_pool: 0,
        platforms: None,
        devices: plan.device,
        peers: plan.peers,
        command_line: [0; _],
        shim: split_shim(&whole_shim).0,
        kernel: &payload(&kernel, &plan, &program)?,
        initrd: Vec::new(),
    };
    let measurement = contents.sign(&key, output)?;
    Ok(Fields(vec![
        ("measurement", json!(hex::encode(measurement))),
        ("parts", json!([kernel_part.name, program_part.name])),
        ("shim_bytes", json!(contents.shim.len())),
        ("kernel_bytes", json!(kernel.len())),
        ("program_bytes", json!(program.len())),
        ("image_bytes", json!(output.metadata()?.len())),
    ]))
}

fn policy(plan: &Plan) -> Policy {
    let keys = if plan.is_encrypted {
        calls::SEALING_KEY
    } else {
        0
    };
    Policy {
        calls: calls::GRANT | keys,
        max_vcpus: 1,
        max_granted: GRANTED_BYTES,
    }
}

fn payload(kernel: &[u8], plan: &Plan, program: &[u8]) -> Result<Kernel> {
    if !kernel.len().is_multiple_of(PAGE) || !(1..=MOST_PROGRAM_BYTES).contains(&program.len()) {
        return Err(Error::other(
            "--parts has files that `make service-parts` has not made",
        ));
    }
    let mut config = plan.config.clone();
    config.program_bytes = program.len() as u32;
    let mut bytes = [kernel, config.as_bytes()].concat();
    bytes.resize(kernel.len() + PAGE, 0);
    bytes.extend(program);
    Kernel::from_file(bytes)
}
