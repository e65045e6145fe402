//! Which launcher started this process, and how its ranks reach each other.

use super::plain::{self, Plain};
use super::rendezvous::Root;
use super::variables::{self, is_set};
use super::{LAUNCHER_VARIABLE, Place, RANK_VARIABLE, ROOT_VARIABLE, SIZE_VARIABLE};
use super::{ancestry, startup};
use crate::{Error, Result};

pub(super) enum Route {
    Alone,
    CollRun,
    Pmi(Place),
    /// Not every launcher tells the place in variables too.
    Pmix(Option<Place>),
    Meet(Place, Root),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Launcher {
    Hand,
    CollRun,
    Torchrun,
    Pmi,
    Pmix,
    /// Something that sets only the variables that PyTorch reads.
    LikeTorchrun,
    Srun,
    Plain(&'static Plain),
}

impl Launcher {
    /// The likeliest to be the innermost comes first.
    fn all() -> impl Iterator<Item = Self> {
        [Self::Hand, Self::CollRun, Self::Torchrun, Self::Pmi, Self::Pmix, Self::LikeTorchrun]
            .into_iter()
            .chain(plain::MPIRUN_RSH.iter().map(Self::Plain))
            .chain([Self::Srun])
            .chain(plain::OTHERS.iter().map(Self::Plain))
    }

    fn is_present(self) -> bool {
        match self {
            // `coll run` sets a rank and a size too, but takes the root away.
            Self::Hand => {
                (is_set(RANK_VARIABLE) || is_set(SIZE_VARIABLE))
                    && (is_set(ROOT_VARIABLE) || !is_set(LAUNCHER_VARIABLE))
            }
            Self::CollRun => is_set(LAUNCHER_VARIABLE),
            Self::Torchrun => is_set("RANK") && is_set("TORCHELASTIC_RUN_ID"),
            Self::Pmi if plain::is_mpirun_rsh() => is_set("PMI_FD") || is_set("PMI_SIZE"),
            Self::Pmi | Self::Pmix => self.marks().iter().any(|name| is_set(name)),
            // Scripts set a world of one just to satisfy PyTorch.
            Self::LikeTorchrun => is_set("RANK") && is_set("WORLD_SIZE") && !self.has_one_rank(),
            // A batch script has `SLURM_NTASKS` too, but is no step.
            Self::Srun => is_set("SLURM_STEP_NUM_TASKS"),
            Self::Plain(plain) => plain.is_present(),
        }
    }

    /// The variables that it sets, and its own environment lacks or has other values for.
    fn marks(self) -> &'static [&'static str] {
        match self {
            Self::Hand => &[RANK_VARIABLE, SIZE_VARIABLE],
            Self::CollRun => &[LAUNCHER_VARIABLE],
            Self::Torchrun | Self::LikeTorchrun => &["RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"],
            Self::Pmi => &["PMI_FD", "PMI_PORT", "PMI_RANK", "PMI_SIZE"],
            Self::Pmix => &["PMIX_NAMESPACE", "PMIX_RANK", "OMPI_COMM_WORLD_SIZE"],
            Self::Srun => &["SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
            Self::Plain(plain) => &plain.place,
        }
    }

    fn has_one_rank(self) -> bool {
        self.size() == Some(1)
    }

    fn size(self) -> Option<usize> {
        Place::from_env(self.place()).ok().map(|place| place.size)
    }

    /// Whether it is only a wrapper that repeats PMI's or PMIx's job in PyTorch's words. Ancestors
    /// cannot tell, since a wrapper may stay as the parent of some ranks and not of others.
    fn is_an_echo(self) -> bool {
        let is_alike = |other: Self| other.is_present() && other.size() == self.size();
        self == Self::LikeTorchrun
            && self.size().is_some()
            && [Self::Pmi, Self::Pmix].into_iter().any(is_alike)
    }

    /// Whether it is one that sets its own variables beside those of PMI, PMIx or a wrapper, which
    /// are then the better way to meet.
    fn is_a_last_resort(self) -> bool {
        matches!(self, Self::Plain(plain) if plain::OTHERS.contains(plain))
    }

    /// The variables that hold the rank and the size.
    fn place(self) -> [&'static str; 2] {
        match self {
            Self::Hand if !is_set(RANK_VARIABLE) => {
                [plain::rank_without_size().unwrap_or(RANK_VARIABLE), SIZE_VARIABLE]
            }
            Self::Hand | Self::CollRun => [RANK_VARIABLE, SIZE_VARIABLE],
            Self::Torchrun | Self::LikeTorchrun => ["RANK", "WORLD_SIZE"],
            Self::Pmi => ["PMI_RANK", "PMI_SIZE"],
            Self::Pmix if !is_slurms_pmix() => ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
            Self::Plain(plain) => plain.place,
            Self::Pmix | Self::Srun => ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
        }
    }
}

fn is_slurms_pmix() -> bool {
    variables::text("PMIX_NAMESPACE").is_some_and(|namespace| namespace.starts_with("slurm."))
}

/// A process has the variables of every launcher above it. The innermost is the one whose variables
/// the fewest of its ancestors have too. If that leaves a doubt, a job of one loses, since to pick
/// it wrongly would go unnoticed. `coll run` is exempt, because its socket shows whose it is.
fn innermost() -> Option<Launcher> {
    let counts = |one: &Launcher| one.is_present() && !one.is_an_echo();
    let present: Vec<_> = Launcher::all().filter(counts).collect();
    let ancestors = if present.len() > 1 { ancestry::environments() } else { Vec::new() };
    let distance = |launcher: &Launcher| {
        let is_doubtful = *launcher != Launcher::CollRun && launcher.has_one_rank();
        (ancestry::sharing(&ancestors, launcher.marks()), is_doubtful)
    };
    let usual = present.iter().copied().filter(|it| !it.is_a_last_resort()).min_by_key(distance);
    usual.filter(|it| !it.has_one_rank()).or_else(|| present.into_iter().min_by_key(distance))
}

/// Running as so many teams of one would give wrong results without a word, so whatever looks like
/// a job is joined or refused.
pub(super) fn route() -> Result<Route> {
    let Some(launcher) = innermost() else { return alone() };
    if launcher == Launcher::CollRun {
        return Ok(Route::CollRun);
    }
    if launcher.has_one_rank() {
        return Ok(Route::Alone);
    }
    let [rank, size] = launcher.place();
    let place = Place::from_env([rank, size]).map_err(|error| match launcher {
        Launcher::Pmi if is_set("PMI_PORT") && !is_set("PMI_FD") => pmi_over_a_port(),
        Launcher::Plain(plain) => plain.lack_of_size().map_or(error, startup),
        _ => error,
    });
    if let Some(root) = variables::text(ROOT_VARIABLE) {
        return Ok(Route::Meet(place?, Root::parse(&root)?));
    }
    let advice = format!("set {ROOT_VARIABLE} to a host:port at which rank 0 can listen");
    match launcher {
        Launcher::Torchrun | Launcher::LikeTorchrun => {
            let place = place?;
            Ok(Route::Meet(place, Root::beside_torchs_store(place)?))
        }
        Launcher::Pmi if is_set("PMI_FD") => Ok(Route::Pmi(place?)),
        Launcher::Pmi if is_set("PMI_PORT") => Err(pmi_over_a_port()),
        Launcher::Pmix if is_set("PMIX_NAMESPACE") => Ok(Route::Pmix(place.ok())),
        Launcher::Srun => Err(startup(format!(
            "srun started {} tasks with no way to find each other; give it --mpi=pmi2 or \
             --mpi=pmix, or {advice}",
            place?.size
        ))),
        Launcher::Plain(plain) => Err(startup(format!(
            "{size} is {}, but {} gives its ranks no way to find each other that coll can use; \
             {advice}",
            place?.size, plain.name
        ))),
        _ => Err(startup(format!(
            "{size} is {}, but the ranks have no way to find each other; {advice}",
            place?.size
        ))),
    }
}

fn pmi_over_a_port() -> Error {
    startup(
        "the launcher offers PMI at PMI_PORT, but coll needs PMI_FD; leave out -pmi-port".into(),
    )
}

fn alone() -> Result<Route> {
    let needed = format!("each rank needs {RANK_VARIABLE}, {SIZE_VARIABLE} and {ROOT_VARIABLE}");
    if let Ok(size) = variables::number("WORLD_SIZE", 2..=usize::MAX) {
        return Err(startup(format!(
            "WORLD_SIZE is {size}, but RANK is not set; set it, or else {needed}"
        )));
    }
    if is_set(ROOT_VARIABLE) {
        return Err(startup(format!("{ROOT_VARIABLE} is set, but no rank or size is; {needed}")));
    }
    Ok(Route::Alone)
}
