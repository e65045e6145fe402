//! Teams: what they say of themselves, making more, and leaving them.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};

use coll::cuda::Stream;
use coll::{AbortHandle, Parts, Result, Team};
use parking_lot::Mutex;

use crate::arguments::{Array, Out, Text, duration, natural, null};
use crate::handles::{Handle, Kind, Object, Table};
use crate::result::{Code, guard, invalid};
use crate::versioned::Versioned;

pub(crate) struct TeamEntry {
    pub(crate) team: Team,
    /// Those of the latest uneven call's input and output, whose memory the next one reuses.
    pub(crate) parts: [Parts; 2],
}

impl Object for TeamEntry {
    const KIND: Kind = Kind::Team;
    const NAME: &str = "team";
}

/// A team's note has its rank, and above that its last rank, so that any thread can ask for them.
pub(crate) static TEAMS: Table<TeamEntry> = Table::new();
const MOST_RANKS: usize = 1 << 16;

/// These are kept apart, since a team is aborted while a call uses it.
static ABORTS: Mutex<BTreeMap<Handle, AbortHandle>> = Mutex::new(BTreeMap::new());

pub(crate) fn register(team: Team) -> Result<Handle> {
    let (abort, note) = (team.abort_handle(), team.rank() + (team.size() - 1) * MOST_RANKS);
    let handle = TEAMS.reserve()?.with_note(note).fill(TeamEntry { team, parts: <_>::default() });
    ABORTS.lock().insert(handle, abort);
    Ok(handle)
}

fn unregister(handle: Handle) -> Result<Team> {
    let entry = TEAMS.claim(handle)?.remove();
    ABORTS.lock().remove(&handle);
    Ok(entry.team)
}

/// The body of a function that uses a team.
#[inline(always)]
pub(crate) fn with_team(team: Handle, body: impl FnOnce(&mut Team) -> Result<()>) -> Code {
    guard(
        #[inline(always)]
        || body(&mut TEAMS.claim(team)?.team),
    )
}

/// The body of a function that makes a team from another.
fn derive(team: Handle, made: Out<Handle>, make: impl FnOnce(&mut Team) -> Result<Team>) -> Code {
    guard(|| {
        let made = made.required("made")?;
        *made = register(make(&mut TEAMS.claim(team)?.team)?)?;
        Ok(())
    })
}

/// # Safety
/// `ranks` must have `count` entries.
unsafe fn rank_list(ranks: Array<c_int>, count: c_int) -> Result<Vec<usize>> {
    // SAFETY: as the caller promises.
    let ranks = unsafe { ranks.read(natural(count, "count")?, "ranks") }?.iter().enumerate();
    ranks.map(|(nth, &rank)| natural(rank, &format!("ranks[{nth}]"))).collect()
}

#[unsafe(no_mangle)]
extern "C" fn coll_team_rank(team: Handle, rank: Out<c_int>) -> Code {
    guard(|| {
        *rank.required("rank")? = (TEAMS.note(team)? % MOST_RANKS) as c_int;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_team_size(team: Handle, size: Out<c_int>) -> Code {
    guard(|| {
        *size.required("size")? = (TEAMS.note(team)? / MOST_RANKS + 1) as c_int;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_team_translate_rank(
    team: Handle,
    rank: c_int,
    other: Handle,
    translated: Out<c_int>,
) -> Code {
    with_team(team, |from| {
        let translated = translated.required("translated")?;
        let last = from.size() as c_int - 1;
        if !(0..=last).contains(&rank) {
            return Err(invalid(format!("`rank` is {rank}, but the team's ranks are 0 to {last}")));
        }
        let other = (other != team).then(|| TEAMS.claim(other)).transpose()?;
        let to = other.as_ref().map_or(&*from, |other| &other.team);
        *translated = from.translate_rank(rank as usize, to).map_or(-1, |rank| rank as c_int);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_team_split(team: Handle, colour: u64, key: i64, made: Out<Handle>) -> Code {
    derive(team, made, |team| team.split(colour, key))
}

#[unsafe(no_mangle)]
extern "C" fn coll_team_split_by_host(team: Handle, made: Out<Handle>) -> Code {
    derive(team, made, Team::split_by_host)
}

#[unsafe(no_mangle)]
extern "C" fn coll_team_duplicate(team: Handle, made: Out<Handle>) -> Code {
    derive(team, made, Team::duplicate)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn coll_team_subteam(
    team: Handle,
    ranks: Array<c_int>,
    count: c_int,
    made: Out<Handle>,
) -> Code {
    // SAFETY: as the header has the caller promise.
    derive(team, made, |team| team.subteam(&unsafe { rank_list(ranks, count) }?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn coll_team_labelled_subteam(
    team: Handle,
    ranks: Array<c_int>,
    count: c_int,
    label: u64,
    made: Out<Handle>,
) -> Code {
    // SAFETY: as the header has the caller promise.
    derive(team, made, |team| team.labelled_subteam(&unsafe { rank_list(ranks, count) }?, label))
}

#[unsafe(no_mangle)]
extern "C" fn coll_team_set_name(team: Handle, name: Text) -> Code {
    with_team(team, |team| team.set_name(&name.get("name")?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn coll_team_set_stream(team: Handle, stream: *mut c_void) -> Code {
    let stream = (!stream.is_null()).then(|| Stream::from_raw(stream));
    // SAFETY: the header has the caller promise that it exists while it is used.
    with_team(team, |team| unsafe { team.set_stream(stream) })
}

#[unsafe(no_mangle)]
extern "C" fn coll_team_set_timeout(team: Handle, seconds: f64) -> Code {
    with_team(team, |team| {
        team.set_timeout(duration(seconds)?.filter(|timeout| !timeout.is_zero()));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_team_set_reproducible(team: Handle, reproducible: c_int) -> Code {
    with_team(team, |team| {
        team.set_reproducible(reproducible != 0);
        Ok(())
    })
}

/// `coll_counters_t`.
#[repr(C)]
struct Counters {
    size: usize,
    calls: u64,
    fragments: u64,
    bytes_sent: u64,
    sleeps: u64,
}

#[unsafe(no_mangle)]
extern "C" fn coll_team_counters(team: Handle, counters: Versioned<Counters>) -> Code {
    with_team(team, |team| {
        let report = counters.report("counters")?;
        if !report.is_wanted() {
            return Err(null("counters"));
        }
        let coll::Counters { calls, fragments, bytes_sent, sleeps, .. } = team.counters();
        report.fill(|size| Counters { size, calls, fragments, bytes_sent, sleeps });
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn coll_team_gone_ranks(
    team: Handle,
    ranks: Array<c_int>,
    capacity: c_int,
    count: Out<c_int>,
) -> Code {
    with_team(team, |team| {
        // SAFETY: as the header has the caller promise.
        let ranks = unsafe { ranks.write(natural(capacity, "capacity")?, "ranks") }?;
        let gone = team.gone_ranks();
        *count.required("count")? = gone.len() as c_int;
        ranks.iter_mut().zip(gone).for_each(|(entry, rank)| *entry = rank as c_int);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_team_set_fault_tolerant(team: Handle, tolerant: c_int) -> Code {
    with_team(team, |team| {
        team.set_fault_tolerant(tolerant != 0);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_team_agree(team: Handle, flags: Option<&mut u64>, gone: Out<c_int>) -> Code {
    with_team(team, |team| {
        let flags = flags.ok_or_else(|| null("flags"))?;
        let agreement = team.agree(*flags)?;
        *flags = agreement.flags;
        gone.offer(agreement.gone.len() as c_int);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_team_shrink(team: Handle, made: Out<Handle>) -> Code {
    derive(team, made, Team::shrink)
}

#[unsafe(no_mangle)]
extern "C" fn coll_team_abort(team: Handle, why: Text) -> Code {
    guard(|| {
        let (why, abort) = (why.get("why")?, ABORTS.lock().get(&team).cloned());
        // Unlike the handle, the team itself waits for the news to leave, which lets a rank exit.
        match (TEAMS.claim(team), abort) {
            (Ok(entry), _) => entry.team.abort(&why),
            (Err(_), Some(abort)) => abort.abort(&why),
            (Err(error), None) => return Err(error),
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_team_close(team: Handle) -> Code {
    guard(|| unregister(team)?.close())
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn coll_team_drop(team: Handle) -> Code {
    guard(|| unregister(team).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn coll_progress(team: Handle, idle: Out<c_int>) -> Code {
    with_team(team, |team| {
        idle.offer(team.progress().into());
        Ok(())
    })
}
