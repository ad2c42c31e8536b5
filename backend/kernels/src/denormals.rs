//! Treats denormal numbers as zero. Adam's moments decay into them, and they are slow.
//!
//! Each kernel switches the mode for its own duration, so no calling thread can differ from another.

/// Runs `work` with flush-to-zero on, then restores the caller's mode.
#[inline(always)]
pub fn flushed<T>(work: impl FnOnce() -> T) -> T {
    with_mode(mode::FLUSH, work)
}

/// Runs `work` with flush-to-zero off, as PyTorch has it, then restores the caller's mode.
#[inline(always)]
pub fn kept<T>(work: impl FnOnce() -> T) -> T {
    with_mode(0, work)
}

#[inline(always)]
fn with_mode<T>(flush: mode::ControlWord, work: impl FnOnce() -> T) -> T {
    struct Restore(mode::ControlWord);
    impl Drop for Restore {
        fn drop(&mut self) {
            mode::set(self.0);
        }
    }

    // A call of its own keeps the compiler from moving arithmetic across the switch.
    #[inline(never)]
    fn call<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    let caller_mode = Restore(mode::get());
    mode::set((caller_mode.0 & !mode::FLUSH) | flush);
    call(work)
}

#[cfg(target_arch = "x86_64")]
mod mode {
    use std::arch::asm;

    pub type ControlWord = u32;
    /// MXCSR's flush-to-zero and denormals-are-zero bits.
    pub const FLUSH: ControlWord = 0x8040;

    pub fn get() -> ControlWord {
        let mut word = 0;
        // SAFETY: This only stores the thread's MXCSR into a local variable.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack)) };
        word
    }

    pub fn set(word: ControlWord) {
        // SAFETY: The word came from `get`, and differs at most in how denormals round.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod mode {
    use std::arch::asm;

    pub type ControlWord = u64;
    /// FPCR's flush-to-zero bit.
    pub const FLUSH: ControlWord = 1 << 24;

    pub fn get() -> ControlWord {
        let word;
        // SAFETY: This only reads the thread's FPCR.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack)) };
        word
    }

    pub fn set(word: ControlWord) {
        // SAFETY: The word came from `get`, and differs at most in how denormals round.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("Shoal's kernels run on x86-64 and AArch64");
