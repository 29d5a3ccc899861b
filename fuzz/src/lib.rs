//! Each target takes one JSON document, so a finding can be read, and kept in `cases/` as a test.

pub mod mutation;
pub mod targets;

/// Makes a libFuzzer program of one function of [`targets`].
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
            if let Ok(case) = serde_json::from_slice(bytes) {
                $crate::targets::$name(&case);
            }
        });
        libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, max_size: usize, seed: u32| {
            $crate::mutation::mutate(bytes, size, max_size, seed)
        });
    };
}
