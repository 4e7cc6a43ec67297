//! The faults that the soak injects into its own process.

use std::sync::Arc;

use crate::hang::futex;

const LOSE_ONE_WAKE_IN: usize = 20;
const SPINNERS: usize = 4;

#[derive(Clone, Copy)]
pub enum Weather {
    Calm,
    Contention,
    LostWakes,
}

/// The weather lasts until this is dropped.
pub struct Spell {
    _spinners_go_on: Arc<()>,
}

impl Weather {
    pub const ALL: [Self; 3] = [Self::Calm, Self::Contention, Self::LostWakes];

    pub fn begin(self) -> anyhow::Result<Spell> {
        let go_on = Arc::new(());
        match self {
            Self::Calm => {}
            Self::LostWakes => futex::lose_one_wake_in(LOSE_ONE_WAKE_IN),
            Self::Contention => {
                for go_on in std::iter::repeat_n(Arc::downgrade(&go_on), SPINNERS) {
                    crate::threads::spawn("spinner", move || while go_on.strong_count() > 0 {})?;
                }
            }
        }
        Ok(Spell { _spinners_go_on: go_on })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Contention => "contention",
            Self::LostWakes if futex::IS_AVAILABLE => "lost wake-ups",
            _ => "calm",
        }
    }
}

impl Drop for Spell {
    fn drop(&mut self) {
        futex::lose_one_wake_in(0);
    }
}
