//! Optional function pointers for every entry point, and the one place that calls them.

use std::ffi::c_void;
use std::fmt::Write;
use std::sync::LazyLock;

use cudarc::driver::sys;

use super::Library;

/// An opaque handle, or a pointer to untyped host memory.
pub type Handle = *mut c_void;

/// A C parameter type, made from the 64-bit word that carries it through the runner.
trait Word {
    /// Whether people read it best in hexadecimal.
    const IS_ADDRESS: bool;
    fn from_word(word: u64) -> Self;
}

macro_rules! words {
    ($is_address:literal: $([$($generic:ident)?] $type:ty),*) => {$(
        impl<$($generic)?> Word for $type {
            const IS_ADDRESS: bool = $is_address;
            fn from_word(word: u64) -> Self {
                word as Self
            }
        }
    )*};
}
words!(false: [] u8, [] u16, [] u32, [] i32, [] usize);
words!(true: [] u64, [T] *mut T, [T] *const T);

macro_rules! define_table {
    ($($library:ident $name:ident($($parameter:ident: $type:ty),*);)*) => {
        /// An entry point, under its exported name.
        #[allow(non_camel_case_types, missing_docs)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Entry { $($name),* }

        impl Entry {
            /// Every entry point, indexed by its discriminant.
            pub const ALL: &[Entry] = &[$(Entry::$name),*];

            /// The exported name.
            pub fn name(self) -> &'static str {
                [$(stringify!($name)),*][self as usize]
            }

            /// The library that exports it.
            pub fn library(self) -> Library {
                [$(Library::$library),*][self as usize]
            }

            fn parameters(self) -> &'static [(&'static str, bool)] {
                const LISTS: &[&[(&str, bool)]] =
                    &[$(&[$((stringify!($parameter), <$type>::IS_ADDRESS)),*]),*];
                LISTS[self as usize]
            }
        }

        /// # Safety
        /// `function` must have the signature of `entry`, and `words` be valid arguments for it.
        #[allow(unused_mut, unused_variables)]
        unsafe fn invoke(entry: Entry, function: *const c_void, words: &[u64]) -> i32 {
            let mut words = words.iter().copied();
            match entry {$(
                // SAFETY: the caller vouches for the signature and the arguments.
                Entry::$name => unsafe {
                    type Signature = unsafe extern "C" fn($($type),*) -> i32;
                    let function = std::mem::transmute::<*const c_void, Signature>(function);
                    function($(<$type>::from_word(words.next().expect("a word for each parameter"))),*)
                },
            )*}
        }
    };
}
crate::with_entry_points!(define_table);

impl Entry {
    /// Finds an entry point by its exported name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|entry| entry.name() == name)
    }

    /// Which of its arguments says how much memory it is about, if one does.
    pub fn size_argument(self) -> Option<usize> {
        static SIZES: LazyLock<Vec<Option<usize>>> = LazyLock::new(|| {
            let is_size = |&(name, is_address): &(&str, bool)| {
                matches!(name, "bytes" | "count") && !is_address
            };
            Entry::ALL.iter().map(|entry| entry.parameters().iter().position(is_size)).collect()
        });
        SIZES[self as usize]
    }

    /// Whether it may compile code or load a large library, and so be slow on a cold machine.
    pub fn may_compile(self) -> bool {
        use Entry::*;
        matches!(
            self,
            cuModuleLoad
                | cuModuleLoadData
                | cuModuleGetFunction
                | cuLibraryLoadData
                | cuLibraryGetKernel
                | cuKernelGetFunction
                | cuCtxCreate_v2
                | cuDevicePrimaryCtxRetain
        ) || self.library() != Library::Cuda
    }

    /// Whether a sound driver may say that this GPU or system does not support it.
    pub fn is_optional(self) -> bool {
        use Entry::*;
        matches!(
            self,
            cuMemAllocAsync
                | cuMemPoolCreate
                | cuMemGetAllocationGranularity
                | cuMemAddressReserve
                | cuMemCreate
                | cuMemHostRegister_v2
                | cuLibraryLoadData
        ) || self.library() != Library::Cuda
    }

    /// The call as a trace shows it: `cuMemFree_v2(address=0x7f00)`.
    pub fn render(self, words: &[u64]) -> String {
        let mut text = format!("{}(", self.name());
        for (i, (&(name, is_address), &word)) in self.parameters().iter().zip(words).enumerate() {
            let comma = if i == 0 { "" } else { ", " };
            let _ = match is_address && word != 0 {
                true => write!(text, "{comma}{name}={word:#x}"),
                false => write!(text, "{comma}{name}={}", word as i64),
            };
        }
        text + ")"
    }
}

/// The entry points of one library. Those that it lacks are absent.
pub struct Table(Vec<usize>);

impl Table {
    /// Asks `lookup` for each entry point of `library`.
    ///
    /// # Safety
    /// Each address must be a function with that entry point's signature, and stay mapped for good.
    pub unsafe fn new(library: Library, lookup: impl Fn(&str) -> Option<*const c_void>) -> Self {
        let address = |entry: &Entry| {
            let found = (entry.library() == library).then(|| lookup(entry.name()));
            found.flatten().map_or(0, |function| function as usize)
        };
        Self(Entry::ALL.iter().map(address).collect())
    }

    /// Whether the library exports `entry`.
    pub fn has(&self, entry: Entry) -> bool {
        self.0[entry as usize] != 0
    }

    /// Makes the call and returns its status, or `None` if the library lacks the entry point.
    ///
    /// # Safety
    /// Every pointer among `words` must be valid for what `entry` does with it.
    #[inline]
    pub unsafe fn call(&self, entry: Entry, words: &[u64]) -> Option<i32> {
        let function = self.0[entry as usize];
        // SAFETY: `new` vouches for the function, and the caller for its arguments.
        (function != 0).then(|| unsafe { invoke(entry, function as *const c_void, words) })
    }
}
