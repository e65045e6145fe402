//! A process's driver: its devices, and which of them an address or a stream belongs to.

use std::ffi::CStr;
use std::fmt;
use std::sync::OnceLock;

use coll_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::abi::*;
use crate::driver::call;
use crate::{Driver, Gpu, library, watch};

/// A GPU, as the driver describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its product's name.
    pub name: String,
    /// The bytes of its memory.
    pub memory: usize,
}

/// A driver, with what coll has made in its contexts.
pub struct Cuda {
    /// Its functions.
    pub driver: &'static dyn Driver,
    gpus: Mutex<Vec<&'static Gpu>>,
    /// The primary contexts that have been retained, by their devices' ordinals.
    primaries: Mutex<Vec<(usize, Context)>>,
}

static CUDA: OnceLock<Result<Cuda>> = OnceLock::new();

/// What copies the first of these addresses that is a device's.
///
/// # Errors
/// As for [`Cuda::gpu_at`].
#[inline]
pub fn gpu_among(addresses: impl IntoIterator<Item = *const u8>) -> Result<Option<&'static Gpu>> {
    let Some(cuda) = Cuda::if_loaded() else { return Ok(None) };
    addresses.into_iter().find_map(|address| cuda.gpu_at(address).transpose()).transpose()
}

impl Cuda {
    /// One that is not the process's own, for tests.
    pub fn new(driver: &'static dyn Driver) -> Self {
        Self { driver, gpus: Mutex::default(), primaries: Mutex::default() }
    }

    /// The process's driver, which is loaded but not initialised.
    ///
    /// # Errors
    /// If its library is missing, or too old.
    pub fn get() -> Result<&'static Self> {
        let load = || library::load().map(|functions| Self::new(Box::leak(Box::new(functions))));
        Self::get_or_load(load).as_ref().map_err(Error::clone)
    }

    fn get_or_load(load: impl FnOnce() -> Result<Self>) -> &'static Result<Self> {
        CUDA.get_or_init(|| {
            let loaded = load();
            watch::settle(loaded.is_ok());
            loaded
        })
    }

    /// Makes `driver` the process's, unless it has one.
    #[cfg(feature = "model")]
    pub fn install(driver: &'static dyn Driver) {
        Self::get_or_load(|| Ok(Self::new(driver)));
    }

    /// The process's driver, unless no address can be a device's.
    #[inline(always)]
    pub fn if_loaded() -> Option<&'static Self> {
        #[cold]
        fn look() -> Option<&'static Cuda> {
            (CUDA.get().is_some() || watch::is_loaded()).then(|| Cuda::get().ok())?
        }
        watch::may_be_loaded().then(look)?
    }

    /// Initialises the driver, and lists the devices in the order of their ordinals.
    ///
    /// # Errors
    /// If the driver fails, as it does without a device.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>> {
        let describe = |ordinal| {
            let (device, mut name, mut memory) = (self.device(ordinal)?, [0; 256], 0);
            // SAFETY: the places are writable, and the name's last byte stays 0.
            unsafe {
                call!(self.driver, cuDeviceGetName(name.as_mut_ptr(), 255, device))?;
                call!(self.driver, cuDeviceTotalMem_v2(&mut memory, device))?;
                let name = CStr::from_ptr(name.as_ptr()).to_string_lossy().into();
                Ok(DeviceInfo { name, memory })
            }
        };
        (0..self.count()?).map(describe).collect()
    }

    fn count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the place is writable.
        unsafe {
            call!(self.driver, cuInit(0))?;
            call!(self.driver, cuDeviceGetCount(&mut count)).map(|()| count as usize)
        }
    }

    fn device(&self, ordinal: usize) -> Result<c_int> {
        let (count, mut device) = (self.count()?, 0);
        if ordinal >= count {
            let why = format!("there is no CUDA device {ordinal}: this process sees {count}");
            return Err(Error::new(ErrorKind::InvalidArgument, why));
        }
        // SAFETY: the place is writable.
        unsafe { call!(self.driver, cuDeviceGet(&mut device, ordinal as c_int)) }.map(|()| device)
    }

    /// A device's primary context, which is the one that CUDA's runtime uses.
    ///
    /// # Errors
    /// If there is no such device, or the driver fails.
    pub fn primary(&self, ordinal: usize) -> Result<&'static Gpu> {
        let mut primaries = self.primaries.lock();
        if let Some(&(_, context)) = primaries.iter().find(|it| it.0 == ordinal) {
            return self.gpu(context);
        }
        let (device, mut context) = (self.device(ordinal)?, 0);
        // SAFETY: the place is writable.
        unsafe { call!(self.driver, cuDevicePrimaryCtxRetain(&mut context, device)) }?;
        primaries.push((ordinal, context));
        self.gpu(context)
    }

    /// What is made for a context stays for good, since freeing pinned memory waits for all streams.
    fn gpu(&self, context: Context) -> Result<&'static Gpu> {
        let mut gpus = self.gpus.lock();
        if let Some(gpu) = gpus.iter().find(|gpu| gpu.context() == context) {
            return Ok(gpu);
        }
        let gpu = &*Box::leak(Box::new(Gpu::new(self.driver, context)?));
        gpus.push(gpu);
        Ok(gpu)
    }

    /// The context, if it has one, and the device of memory that the CPU is to leave alone.
    fn locate(&self, address: *const u8) -> Option<(Context, c_int)> {
        let (mut kind, mut context, mut ordinal): (c_uint, Context, c_int) = (0, 0, 0);
        let mut which = [
            POINTER_ATTRIBUTE_MEMORY_TYPE,
            POINTER_ATTRIBUTE_CONTEXT,
            POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        ];
        let mut data =
            [(&raw mut kind).cast(), (&raw mut context).cast(), (&raw mut ordinal).cast()];
        // SAFETY: each place has its attribute's type.
        let status = unsafe {
            self.driver.cuPointerGetAttributes(
                3,
                which.as_mut_ptr(),
                data.as_mut_ptr(),
                unified(address),
            )
        };
        // Pinned memory has a context. Memory from a pool or from the virtual-memory calls has none,
        // and may call itself the host's although the CPU has no access to it.
        let is_device = kind != 0 && (kind != MEMORYTYPE_HOST || context == 0);
        // A driver that is not initialised has no memory.
        (status == SUCCESS && is_device).then_some((context, ordinal))
    }

    /// Whether an address is in device memory or managed memory.
    pub fn is_device(&self, address: *const u8) -> bool {
        self.locate(address).is_some()
    }

    /// What copies the memory at an address, unless that is the host's.
    ///
    /// # Errors
    /// If this is a context's first use, and the driver fails.
    pub fn gpu_at(&self, address: *const u8) -> Result<Option<&'static Gpu>> {
        let gpu = |(context, ordinal): (Context, c_int)| match context {
            0 => self.primary(ordinal.max(0) as usize),
            _ => self.gpu(context),
        };
        self.locate(address).map(gpu).transpose()
    }

    /// That of a stream's context. A default stream is that of this thread's current context.
    ///
    /// # Errors
    /// If the driver fails.
    ///
    /// # Safety
    /// The stream must exist.
    pub unsafe fn gpu_of(&self, stream: Stream) -> Result<&'static Gpu> {
        let mut context = 0;
        // SAFETY: as the caller promises.
        unsafe { call!(self.driver, cuStreamGetCtx(stream, &mut context)) }?;
        self.gpu(context)
    }

    /// Waits for all of a stream's work.
    ///
    /// # Errors
    /// If the driver fails.
    ///
    /// # Safety
    /// The stream must exist.
    pub unsafe fn synchronize(&self, stream: Stream) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            let _current = self.gpu_of(stream)?.enter()?;
            call!(self.driver, cuStreamSynchronize(stream))
        }
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cuda").finish_non_exhaustive()
    }
}
