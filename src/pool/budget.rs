//! How many threads to use when the program does not say.

use crate::error::BuildError;

pub const MAX_THREADS: usize = 4096;

/// In order of precedence.
const VARIABLES: [&str; 3] = ["UNSNAG_NUM_THREADS", "RAYON_NUM_THREADS", "OMP_NUM_THREADS"];

/// The default number of threads, and what decided it.
///
/// ```
/// let budget = unsnag_pool::ThreadBudget::from_env()?;
/// println!("{} threads, from {}", budget.threads, budget.variable.unwrap_or("the CPUs"));
/// # Ok::<(), unsnag_pool::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ThreadBudget {
    /// The number of threads.
    pub threads: usize,
    /// The environment variable that set it, or `None` if it is the number of available CPUs.
    pub variable: Option<&'static str>,
}

impl ThreadBudget {
    /// Reads `UNSNAG_NUM_THREADS`, `RAYON_NUM_THREADS` and `OMP_NUM_THREADS` (the first of a list),
    /// in that order, skipping any that is empty or zero. With none set, it is the number of CPUs that
    /// the process's affinity mask and cgroup quota allow, even if the calling thread is pinned.
    ///
    /// # Errors
    /// If the deciding variable is not a number, or is above the limit of 4,096.
    pub fn from_env() -> Result<Self, BuildError> {
        Ok(Self::from_variables()?.unwrap_or_else(Self::from_cpus))
    }

    pub(super) fn from_variables() -> Result<Option<Self>, BuildError> {
        for variable in VARIABLES {
            let value = std::env::var_os(variable).unwrap_or_default();
            let threads = parse(variable, &value.to_string_lossy())?;
            if threads > 0 {
                return Ok(Some(Self { threads, variable: Some(variable) }));
            }
        }
        Ok(None)
    }

    pub(super) fn from_cpus() -> Self {
        let cpus = crate::sync::cpus(None).unwrap_or(1);
        Self { threads: cpus.min(MAX_THREADS), variable: None }
    }
}

fn parse(variable: &'static str, value: &str) -> Result<usize, BuildError> {
    // OpenMP takes a count for each level of nesting.
    let first = value.split_once(',').filter(|_| variable == "OMP_NUM_THREADS");
    let count = first.map_or(value, |(first, _)| first).trim();
    match count.parse() {
        Ok(threads @ 0..=MAX_THREADS) => Ok(threads),
        Ok(value) => {
            Err(BuildError::OutOfRange { setting: variable, value, min: 1, max: MAX_THREADS })
        }
        Err(_) if count.is_empty() => Ok(0),
        Err(_) => Err(BuildError::Variable { variable, value: value.to_owned() }),
    }
}
