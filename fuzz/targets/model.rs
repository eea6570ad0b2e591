//! The model against the simulator, on valid scenarios and on mistakes.
#![no_main]

mod feedback;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    feedback::run(cushake::fuzz::targets::model, bytes, || "sim".into());
});
