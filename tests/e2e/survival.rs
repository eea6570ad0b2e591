//! Kills and full disks at random moments lose no finding and leave no process.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::{Pid, Signal, kill_process};

use crate::campaign::{Planted, wait_until};
use crate::support::Ran;

const FAULTS: [&str; 2] = ["six-streams", "pinned-and-module"];
/// After this many accidents in a row, the folder is resumed to its end and begun anew.
const ACCIDENTS_EACH: usize = 4;

/// The findings that a campaign has told of on standard error.
fn announced(stderr: &str) -> BTreeSet<String> {
    let lines = stderr.lines().filter_map(|line| line.strip_prefix("found ")?.split_once(':'));
    lines.map(|(name, _)| name.to_owned()).collect()
}

/// Resumes the campaign, which must then have each of `seen`, and have shrunk all.
fn assert_resumes(planted: &Planted, seen: &BTreeSet<String>) {
    let json = planted.run(&[]).exits(1).json();
    let findings = json["findings"].as_array().unwrap();
    assert!(
        findings.len() >= FAULTS.len() && findings.iter().all(|it| it["reproduced"] == true),
        "{json}"
    );
    let duplicates = json["duplicates"].as_array().unwrap();
    for name in seen {
        assert!(
            findings.iter().map(|it| &it["name"]).chain(duplicates).any(|it| it == name),
            "{name}"
        );
    }
    let litter = walkdir::WalkDir::new(&planted.out).into_iter().flatten();
    assert_eq!(
        litter.filter(|it| it.file_name().to_string_lossy().starts_with(".partial")).count(),
        0
    );
    fs::remove_dir_all(&planted.out).unwrap();
}

/// Has `accident` happen `times` times. It gives the campaign's standard error.
fn endure(planted: &Planted, times: usize, mut accident: impl FnMut() -> String) {
    for _ in 0..times / ACCIDENTS_EACH {
        let mut seen = BTreeSet::new();
        for _ in 0..ACCIDENTS_EACH {
            seen.extend(announced(&accident()));
            wait_until(|| !planted.has_processes());
            let folders = planted.folders();
            assert!(folders.is_superset(&seen), "{seen:?} were seen, and {folders:?} are left");
            seen = folders;
        }
        assert_resumes(planted, &seen);
    }
}

fn kill_at_random(times: usize) {
    let (planted, mut random) = (Planted::new(&FAULTS), StdRng::seed_from_u64(7));
    // The moments are spread over the time in which a campaign finds and shrinks on this machine.
    let started = Instant::now();
    assert_resumes(&planted, &BTreeSet::new());
    let busy = started.elapsed().min(Duration::from_secs(3));
    endure(&planted, times, || {
        let mut campaign = planted.start();
        std::thread::sleep(busy.mul_f64(random.random_range(0.0..1.0)));
        campaign.kill().unwrap();
        Ran::from(campaign.wait_with_output().unwrap()).stderr
    });
}

#[test]
fn a_few_kills() {
    kill_at_random(8);
}

#[test]
#[ignore = "takes a minute; .ci/run runs it"]
fn a_hundred_kills() {
    kill_at_random(100);
}

/// A small file system, for as long as this lives.
struct SmallDisk(String);

impl SmallDisk {
    fn mount(path: String) -> Self {
        fs::create_dir(&path).unwrap();
        Ran::of(Command::new("mount").args(["-t", "tmpfs", "-o", "size=4m", "tmpfs", &path]))
            .exits(0);
        Self(path)
    }

    /// Takes all of its room but `free_bytes`.
    fn fill(&self, free_bytes: u64) {
        let path = format!("{}/ballast", self.0);
        let _ = fs::write(&path, vec![0; 5 << 20]);
        let ballast = fs::File::options().write(true).open(path).unwrap();
        ballast.set_len(ballast.metadata().unwrap().len().saturating_sub(free_bytes)).unwrap();
    }

    fn free(&self) {
        fs::remove_file(format!("{}/ballast", self.0)).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg(&self.0).status();
    }
}

#[test]
#[ignore = "mounts a file system, as root; .ci/run runs it"]
fn a_hundred_full_disks() {
    let (mut planted, mut random) = (Planted::new(&FAULTS), StdRng::seed_from_u64(7));
    let disk = SmallDisk::mount(planted.scratch.path("disk"));
    planted.out = format!("{}/out", disk.0);
    let started = Instant::now();
    assert_resumes(&planted, &BTreeSet::new());
    let (busy, mut stopped) = (started.elapsed(), 0);
    endure(&planted, 100, || {
        let mut campaign = planted.start();
        std::thread::sleep(busy.mul_f64(random.random_range(0.0..1.0)));
        disk.fill(random.random_range(0..3) * 4096);
        // A campaign with nothing more to save would notice only at its next checkpoint.
        let filled = Instant::now();
        while campaign.try_wait().unwrap().is_none() {
            if filled.elapsed() > 2 * busy {
                kill_process(Pid::from_child(&campaign), Signal::TERM).unwrap();
                break;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        let ran = Ran::from(campaign.wait_with_output().unwrap());
        disk.free();
        let has_stopped = ran.stderr.contains("No space left");
        stopped += usize::from(has_stopped);
        assert!(ran.code == Some(3) || (!has_stopped && ran.code.is_some()), "{ran:?}");
        // Even the finding that met the full disk is saved, in the room that was set aside.
        for finding in ran.json()["findings"].as_array().unwrap() {
            assert!(planted.folders().contains(finding["name"].as_str().unwrap()), "{ran:?}");
        }
        ran.stderr
    });
    println!("{stopped} of 100 campaigns were stopped by the full disk");
    assert!(stopped >= 10);
}
