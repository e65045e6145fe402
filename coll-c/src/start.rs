//! Start-up: under a launcher, or through the caller's own allgather.

use std::ffi::{c_int, c_void};

use coll::{Config, Error, ErrorKind, JoinStep, Joining, Result};

use crate::arguments::{Array, Out, State, Text, natural, null};
use crate::handles::{Handle, Kind, Object, Table};
use crate::result::{Code, guard, invalid};
use crate::teams::register;
use crate::versioned::Versioned;

/// `coll_options_t`.
#[repr(C)]
struct Options {
    size: usize,
    settings: Array<Text>,
    setting_count: usize,
    flags: u64,
    progress_hook: Option<extern "C" fn(State)>,
    progress_state: State,
}

const IGNORE_ENVIRONMENT: u64 = 1;

/// `coll_allgather_fn`.
type Allgather = extern "C" fn(State, *const c_void, *mut c_void, usize) -> c_int;

struct JoiningEntry {
    joining: Box<Joining>,
    size: usize,
}

impl Object for JoiningEntry {
    const KIND: Kind = Kind::Joining;
    const NAME: &str = "joining";
}

static JOININGS: Table<JoiningEntry> = Table::new();

fn config(options: Versioned<Options>) -> Result<Config> {
    let Some(options) = options.read("options")? else { return Config::from_env() };
    let mut config = match options.flags {
        0 => Config::from_env()?,
        IGNORE_ENVIRONMENT => Config::default(),
        flags => {
            let why = format!("`options->flags` is {flags:#x}, which has an unknown flag");
            return Err(invalid(why));
        }
    };
    // SAFETY: the header has the caller promise as many as it says.
    for setting in unsafe { options.settings.read(options.setting_count, "options->settings") }? {
        let setting = setting.get("options->settings[i]")?;
        let (name, value) = setting.split_once('=').ok_or_else(|| {
            let why = format!("the setting {setting:?} does not have the form NAME=value");
            Error::new(ErrorKind::InvalidSetting, why)
        })?;
        config.set(name.trim(), value)?;
    }
    if let Options { progress_hook: Some(hook), progress_state, .. } = options {
        config.set_progress_hook(move || hook(progress_state));
    }
    Ok(config)
}

#[unsafe(no_mangle)]
extern "C" fn coll_init(options: Versioned<Options>, world: Out<Handle>) -> Code {
    guard(|| {
        let world = world.required("world")?;
        *world = register(config(options)?.init()?)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_join(
    options: Versioned<Options>,
    rank: c_int,
    size: c_int,
    allgather: Option<Allgather>,
    state: State,
    world: Out<Handle>,
) -> Code {
    guard(|| {
        let world = world.required("world")?;
        let (rank, size) = (natural(rank, "rank")?, natural(size, "size")?);
        let allgather = allgather.ok_or_else(|| null("allgather"))?;
        *world = register(config(options)?.join(rank, size, |mine, all| {
            match allgather(state, mine.as_ptr().cast(), all.as_mut_ptr().cast(), mine.len()) {
                0 => Ok(()),
                code => Err(Error::new(
                    ErrorKind::Startup,
                    format!("the allgather of rank {rank} failed, and returned {code}"),
                )),
            }
        })?)?;
        Ok(())
    })
}

fn hand_out(step: JoinStep, size: usize, handle: &mut Handle, world: &mut Handle) -> Result<()> {
    match step {
        JoinStep::Joined(team) => *world = register(team)?,
        JoinStep::Allgather(joining) => {
            *handle = JOININGS.reserve()?.fill(JoiningEntry { joining, size });
        }
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn coll_join_start(
    options: Versioned<Options>,
    rank: c_int,
    size: c_int,
    joining: Out<Handle>,
    world: Out<Handle>,
) -> Code {
    guard(|| {
        let (joining, world) = (joining.required("joining")?, world.required("world")?);
        let (rank, size) = (natural(rank, "rank")?, natural(size, "size")?);
        hand_out(config(options)?.start_join(rank, size)?, size, joining, world)
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_join_bytes(joining: Handle, mine: Out<*const u8>, bytes: Out<usize>) -> Code {
    guard(|| {
        let (mine, bytes) = (mine.required("mine")?, bytes.required("bytes")?);
        let entry = JOININGS.claim(joining)?;
        (*mine, *bytes) = (entry.joining.bytes().as_ptr(), entry.joining.bytes().len());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn coll_join_resume(
    joining: Option<&mut Handle>,
    all: Array<u8>,
    world: Out<Handle>,
) -> Code {
    guard(|| {
        let (handle, world) = (joining.ok_or_else(|| null("joining"))?, world.required("world")?);
        let entry = JOININGS.claim(*handle)?;
        // SAFETY: the header has the caller promise every rank's bytes.
        let all = unsafe { all.read(entry.size * entry.joining.bytes().len(), "all") }?;
        let JoiningEntry { joining, size } = entry.remove();
        *handle = Handle::NULL;
        hand_out(joining.resume(all)?, size, handle, world)
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_join_free(joining: Handle) -> Code {
    guard(|| JOININGS.claim(joining).map(|entry| drop(entry.remove())))
}
