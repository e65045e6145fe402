//! A stand-in for `libpmix`, which `pmix.rs` compiles by itself. Its store is the folder that
//! `PMIX_NAMESPACE` names, and `MOCK_SIZE` is the job's size.

use std::ffi::{CStr, c_char, c_void};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, fs, ptr, slice, thread};

#[repr(C)]
pub struct Process([u8; 256], u32);

/// A kind, and a union of three words.
#[repr(C)]
pub struct Value(u16, [usize; 3]);

#[repr(C)]
pub struct Info([u8; 512], u32, Value);

const UNREACHABLE: i32 = -25;
const NOT_FOUND: i32 = -46;

unsafe extern "C" {
    fn malloc(size: usize) -> *mut c_void;
}

fn number(name: &str) -> u32 {
    env::var(name).unwrap().parse().unwrap()
}

fn file(rank: u32, name: &str) -> PathBuf {
    PathBuf::from(env::var("PMIX_NAMESPACE").unwrap()).join(format!("{name}-{rank}"))
}

fn write(name: &str, bytes: &[u8]) -> i32 {
    fs::write(file(number("PMIX_RANK"), name), bytes).map_or(UNREACHABLE, |()| 0)
}

fn text<'a>(key: *const c_char) -> &'a str {
    unsafe { CStr::from_ptr(key) }.to_str().unwrap()
}

fn allocate<T>(items: &[T]) -> *mut T {
    unsafe {
        let copy = malloc(size_of_val(items)).cast();
        ptr::copy_nonoverlapping(items.as_ptr(), copy, items.len());
        copy
    }
}

#[unsafe(no_mangle)]
extern "C" fn PMIx_Init(me: &mut Process, _: usize, _: usize) -> i32 {
    me.1 = number("PMIX_RANK");
    write("init", b"")
}

#[unsafe(no_mangle)]
extern "C" fn PMIx_Finalize(_: usize, _: usize) -> i32 {
    write("finalize", b"")
}

#[unsafe(no_mangle)]
extern "C" fn PMIx_Put(scope: u8, key: *const c_char, value: &Value) -> i32 {
    assert_eq!((scope, value.0), (3, 27));
    assert!(!file(number("PMIX_RANK"), text(key)).exists(), "a key is put once");
    write(text(key), unsafe { slice::from_raw_parts(value.1[0] as *const u8, value.1[1]) })
}

#[unsafe(no_mangle)]
extern "C" fn PMIx_Commit() -> i32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn PMIx_Fence_nb(
    all: &Process,
    _: usize,
    option: &Info,
    _: usize,
    done: extern "C" fn(i32, usize),
    call: usize,
) -> i32 {
    static FENCES: AtomicUsize = AtomicUsize::new(0);
    assert!(all.1 == u32::MAX - 1 && option.0.starts_with(b"pmix.collect\0") && option.2.0 == 1);
    let name = format!("fence{}", FENCES.fetch_add(1, Ordering::Relaxed));
    write(&name, b"");
    thread::spawn(move || {
        while !(0..number("MOCK_SIZE")).all(|rank| file(rank, &name).exists()) {
            thread::sleep(Duration::from_millis(5));
        }
        done(0, call);
    });
    0
}

#[unsafe(no_mangle)]
extern "C" fn PMIx_Get(
    owner: &Process,
    key: *const c_char,
    _: usize,
    _: usize,
    out: &mut *mut Value,
) -> i32 {
    let value = match fs::read(file(owner.1, text(key))) {
        Ok(bytes) => Value(27, [allocate(&bytes) as usize, bytes.len(), 0]),
        Err(_) if text(key) == "pmix.job.size" => Value(14, [number("MOCK_SIZE") as usize, 0, 0]),
        Err(_) => return NOT_FOUND,
    };
    *out = allocate(&[value]);
    0
}

#[unsafe(no_mangle)]
extern "C" fn PMIx_Get_nb(
    owner: &Process,
    key: *const c_char,
    _: usize,
    _: usize,
    done: extern "C" fn(i32, usize, usize),
    call: usize,
) -> i32 {
    done(if file(owner.1, text(key)).exists() { 0 } else { NOT_FOUND }, 0, call);
    0
}

#[unsafe(no_mangle)]
extern "C" fn PMIx_Error_string(status: i32) -> *const c_char {
    if status == UNREACHABLE { c"UNREACHABLE" } else { c"ERROR" }.as_ptr()
}
