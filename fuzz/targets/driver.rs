//! Valid scenarios on the driver that `CUSHAKE_DRIVER` names as `--driver` would; `sim` by default.
#![no_main]

mod feedback;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    feedback::run(cushake::fuzz::targets::driver, bytes, || {
        std::env::var_os("CUSHAKE_DRIVER").unwrap_or("sim".into()).to_string_lossy().into()
    });
});
