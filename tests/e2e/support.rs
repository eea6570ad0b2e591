//! Running the command, and making files and driver layers for it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

/// The repository, where commands run.
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().expect("the command starts").into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The only finding in the JSON, which must have this kind and blame.
    #[track_caller]
    pub fn finding(&self, kind: &str, blame: &str) -> Value {
        let findings = self.json()["findings"].clone();
        assert_eq!(findings.as_array().map(Vec::len), Some(1), "{}", self.stdout);
        assert!(findings[0]["kind"] == kind && findings[0]["blame"] == blame, "{}", self.stdout);
        findings[0].clone()
    }
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

/// The command, not yet started.
pub fn command(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cushake"));
    command.args(args).current_dir(ROOT);
    command
}

/// Runs the command.
pub fn cushake(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Ran {
    Ran::of(&mut command(args))
}

/// The path of `libsimcuda.so`. A plain `cargo test` has built it; a filtered one has not.
pub fn simcuda() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let profile = Path::new(env!("CARGO_BIN_EXE_cushake")).parent().unwrap();
        let library = profile.join("examples/libsimcuda.so");
        assert!(library.exists(), "run `cargo build --example simcuda` first");
        library
    });
    &LIBRARY
}

/// A folder that is removed when the test ends.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// The path of `name` in it.
    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    /// Writes a file, with any folders above it, and gives its path.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        std::fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        std::fs::write(&path, contents).unwrap();
        path
    }

    /// Writes a scenario of these steps, in which `'` stands for `"`.
    pub fn scenario(&self, name: &str, steps: &str) -> String {
        self.file(
            name,
            format!("{{\"format\": 1, \"steps\": [\n{}\n]}}", steps.replace('\'', "\"")),
        )
    }

    /// Builds `folder/libcuda.so.1`, a layer of this C over the simulator, and gives the folder.
    /// In the C, `NEXT(name)(…)` calls the simulator's function.
    pub fn layer(&self, folder: &str, c: &str) -> String {
        self.layer_over(simcuda(), folder, c)
    }

    /// The same over a copy of the simulator that lacks its mark, so that the rules for hardware hold.
    pub fn mock_hardware(&self, folder: &str, c: &str) -> String {
        const MARK: &[u8] = b"cushake_simulator";
        let mut bytes = std::fs::read(simcuda()).unwrap();
        let at = bytes.windows(MARK.len()).position(|name| name == MARK).unwrap();
        bytes[at] = b'_';
        self.layer_over(self.file(&format!("{folder}/unmarked.so"), bytes).as_ref(), folder, c)
    }

    fn layer_over(&self, library: &Path, folder: &str, c: &str) -> String {
        let prelude = "#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <fcntl.h>\n#include <signal.h>\n\
            #include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n#include <time.h>\n#include <unistd.h>\n\
            typedef unsigned long long u64;\n\
            #define NEXT(name) ({ static void *next; if (!next) next = dlsym(RTLD_NEXT, #name); (__typeof__(&name))next; })\n";
        let source = self.file(&format!("{folder}/layer.c"), format!("{prelude}{c}\n"));
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-o", &self.path(&format!("{folder}/libcuda.so.1")), &source]);
        Ran::of(cc.arg("-Wl,--no-as-needed").arg(library).arg("-ldl")).exits(0);
        self.path(folder)
    }
}
