//! The Sanitizer API's callback ids and data, as library 13.5 lays them out. Handles are kept as integers.
//!
//! The tests compile this file too, and hold [`IDS`] and [`LAYOUTS`] to the installed header.

use std::ffi::{c_char, c_void};

pub type Handler = extern "C" fn(*mut c_void, u32, u32, *const c_void);

pub const DRIVER_API: u32 = 1;
pub const RUNTIME_API: u32 = 2;
/// The last domain of libraries before 13.5.
pub const EXTERNAL_MEMORY: u32 = 12;
pub const ERROR_LOGGING: u32 = 13;

macro_rules! ids {
    ($($domain:literal $domain_name:ident { $($number:literal $id:ident = $name:ident,)+ })+) => {
        /// A callback outside the two domains of API calls.
        #[derive(Clone, Copy, PartialEq)]
        pub enum Id { $($($id,)+)+ }

        impl Id {
            pub fn new(domain: u32, number: u32) -> Option<Self> {
                match (domain, number) {
                    $($(($domain, $number) => Some(Self::$id),)+)+
                    _ => None,
                }
            }
        }

        /// Each callback's domain and id: the header's name without its prefix, and the number.
        #[cfg(test)]
        #[allow(dead_code)]
        pub const IDS: &[[(&str, u32); 2]] =
            &[$($([(stringify!($domain_name), $domain), (stringify!($name), $number)],)+)+];
    };
}

ids! {
    3 RESOURCE {
        1 DriverReady = RESOURCE_INIT_FINISHED,
        2 ContextCreating = RESOURCE_CONTEXT_CREATION_STARTING,
        3 ContextCreate = RESOURCE_CONTEXT_CREATION_FINISHED,
        4 ContextDestroy = RESOURCE_CONTEXT_DESTROY_STARTING,
        5 ContextDestroyed = RESOURCE_CONTEXT_DESTROY_FINISHED,
        6 StreamCreate = RESOURCE_STREAM_CREATED,
        7 StreamDestroy = RESOURCE_STREAM_DESTROY_STARTING,
        8 StreamDestroyed = RESOURCE_STREAM_DESTROY_FINISHED,
        9 ModuleLoad = RESOURCE_MODULE_LOADED,
        10 ModuleUnload = RESOURCE_MODULE_UNLOAD_STARTING,
        11 DeviceAlloc = RESOURCE_DEVICE_MEMORY_ALLOC,
        12 DeviceFree = RESOURCE_DEVICE_MEMORY_FREE,
        13 HostAlloc = RESOURCE_HOST_MEMORY_ALLOC,
        14 HostFree = RESOURCE_HOST_MEMORY_FREE,
        15 PoolAlloc = RESOURCE_MEMORY_ALLOC_ASYNC,
        16 PoolFree = RESOURCE_MEMORY_FREE_ASYNC,
        17 FreeDone = RESOURCE_MEMORY_FREE_ASYNC_DONE,
        18 PoolCreate = RESOURCE_MEMPOOL_CREATED,
        19 PoolDestroy = RESOURCE_MEMPOOL_DESTROYING,
        20 PoolAccessGrant = RESOURCE_MEMPOOL_PEER_ACCESS_ENABLED,
        21 PoolAccessRevoke = RESOURCE_MEMPOOL_PEER_ACCESS_DISABLING,
        22 ArrayCreate = RESOURCE_ARRAY_CREATED,
        23 ArrayDestroy = RESOURCE_ARRAY_DESTROYED,
        24 FunctionsLoad = RESOURCE_FUNCTIONS_LAZY_LOADED,
        25 FunctionsPatch = RESOURCE_FUNCTIONS_LAZY_PATCHED,
        26 AddressReserve = RESOURCE_VIRTUAL_RESERVE,
        27 AddressRelease = RESOURCE_VIRTUAL_RELEASE,
        28 PoolImport = RESOURCE_MEMPOOL_IMPORT_POINTER,
        29 GreenCreate = RESOURCE_GREEN_CONTEXT_CREATION_FINISHED,
        30 GreenDestroy = RESOURCE_GREEN_CONTEXT_DESTROY_STARTING,
        31 GreenDestroyed = RESOURCE_GREEN_CONTEXT_DESTROY_FINISHED,
        32 EndpointCreate = RESOURCE_LOGICAL_ENDPOINT_CREATED,
        33 EndpointDestroy = RESOURCE_LOGICAL_ENDPOINT_DESTROYED,
    }
    4 SYNCHRONIZE {
        1 StreamSync = SYNCHRONIZE_STREAM_SYNCHRONIZED,
        2 ContextSync = SYNCHRONIZE_CONTEXT_SYNCHRONIZED,
        3 GreenSync = SYNCHRONIZE_GREEN_CONTEXT_SYNCHRONIZED,
    }
    5 LAUNCH {
        1 Launch = LAUNCH_BEGIN,
        2 LaunchReady = LAUNCH_AFTER_SYSCALL_SETUP,
        3 LaunchEnd = LAUNCH_END,
    }
    6 MEMCPY {
        1 Memcpy = MEMCPY_STARTING,
        2 BatchItem = MEMCPY_BATCH_ITEM_STARTING,
        3 BatchItemEnd = MEMCPY_BATCH_ITEM_END,
        4 BatchPushBegin = MEMCPY_BATCH_MULTI_ENTRY_PUSH_BEGIN,
        5 BatchPushEnd = MEMCPY_BATCH_MULTI_ENTRY_PUSH_END,
    }
    7 MEMSET {
        1 Memset = MEMSET_STARTING,
    }
    8 BATCH_MEMOP {
        1 StreamWrite = BATCH_MEMOP_WRITE,
        2 StreamWait = BATCH_MEMOP_WAIT_BEGIN,
        3 StreamReduce = BATCH_MEMOP_ATOMIC_REDUCTION,
    }
    9 UVM {
        1 MemoryAttach = UVM_ATTACH_MEM,
    }
    10 GRAPHS {
        1 GraphCreating = GRAPHS_GRAPHEXEC_CREATING,
        2 GraphCreate = GRAPHS_GRAPHEXEC_CREATED,
        3 GraphDestroy = GRAPHS_GRAPHEXEC_DESTROYING,
        4 GraphNode = GRAPHS_NODE_LAUNCH_BEGIN,
        5 GraphNodeEnd = GRAPHS_NODE_LAUNCH_END,
        6 GraphBegin = GRAPHS_LAUNCH_BEGIN,
        7 GraphSubmitted = GRAPHS_LAUNCH_END,
    }
    11 EVENTS {
        1 EventCreate = EVENTS_CREATED,
        2 EventDestroy = EVENTS_DESTROYED,
        3 EventRecord = EVENTS_RECORD,
        4 EventWait = EVENTS_STREAM_WAIT,
        5 EventSync = EVENTS_SYNCHRONIZE,
        6 ContextRecord = CTX_RECORD_EVENT,
        7 GreenRecord = GREEN_CTX_RECORD_EVENT,
        8 ContextWait = CTX_WAIT_EVENT,
        9 GreenWait = GREEN_CTX_WAIT_EVENT,
        10 ContextEventSync = CTX_EVENT_SYNCHRONIZE,
    }
    12 EXTERNAL_MEMORY {
        1 ExternalImport = EXTERNAL_MEMORY_IMPORT,
        2 ExternalMap = EXTERNAL_MEMORY_MAPPED,
        3 ExternalDestroy = EXTERNAL_MEMORY_DESTROYED,
    }
    13 ERROR_LOGGING {
        1 DriverMessage = ERROR_LOGGING_MESSAGE_ISSUED,
    }
}

macro_rules! layouts {
    ($($name:ident = $c_name:ident { $($(#[doc = $doc:literal])* $field:ident = $c_field:ident: $type:ty,)+ })+) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $($(#[doc = $doc])* pub $field: $type,)+ }
        )+

        /// Each structure's name in the header without its prefix, its size, and its fields' offsets.
        #[cfg(test)]
        #[allow(dead_code, clippy::type_complexity)]
        pub const LAYOUTS: &[(&str, usize, &[(&str, usize)])] = &[$((
            stringify!($c_name),
            size_of::<$name>(),
            &[$((stringify!($c_field), std::mem::offset_of!($name, $field)),)+],
        ),)+];
    };
}

layouts! {
    Call = CallbackData {
        is_exit = callbackSite: u32,
        name = functionName: *const c_char,
        params = functionParams: *const c_void,
        result = functionReturnValue: *const u32,
        /// Not always a valid pointer, even in a launch call.
        symbol = symbolName: usize,
        context = context: u64,
    }
    Context = ResourceContextData {
        context = context: u64,
        green = greenContext: u64,
        device = device: u32,
    }
    Stream = ResourceStreamData {
        context = context: u64,
        green = greenContext: u64,
        public = stream: u64,
        stream = hStream: u64,
    }
    Module = ResourceModuleData {
        context = context: u64,
        module = module: u64,
        size = cubinSize: usize,
        cubin = pCubin: *const u8,
        library = library: u64,
    }
    Memory = ResourceMemoryData {
        address = address: u64,
        size = size: u64,
        context = context: u64,
        device = device: u32,
        public_stream = stream: u64,
        stream = hStream: u64,
        pool = memoryPool: u64,
        flags = flags: u32,
        permissions = permissions: u32,
        visibility = visibility: u32,
        source_device = sourceDevice: u32,
    }
    Pool = ResourceMempoolData {
        pool = memoryPool: u64,
        device = device: u32,
        peer = peerDevice: u32,
    }
    Array = ResourceArrayData {
        context = context: u64,
        array = hArray: u64,
        extent = width: [u64; 3],
    }
    Endpoint = ResourceLogicalEndpointData {
        address = address: u64,
        size = size: u64,
        id = leId: u32,
        kind = type: u32,
        device_or_team = deviceId: u32,
        capabilities = capabilities: u32,
    }
    Functions = ResourceFunctionsLazyLoadedData {
        context = context: u64,
        module = module: u64,
        functions = functions: usize,
        count = numFunctions: u32,
    }
    Range = ResourceVirtualRange {
        address = address: u64,
        size = size: u64,
    }
    Synchronize = SynchronizeData {
        on = context: OnStream,
        green = greenContext: u64,
    }
    OnStream = BatchMemcpyItemEndData {
        context = apiContext: u64,
        public = apiStream: u64,
        stream = hApiStream: u64,
    }
    Push = BatchMultiEntryPushData {
        on = apiContext: OnStream,
    }
    Launch = LaunchData {
        on = context: OnStream,
        module = module: u64,
        function = function: u64,
        name = functionName: *const c_char,
        grid = gridDim_x: [u32; 3],
        block = blockDim_x: [u32; 3],
        cluster = clusterDim_x: [u32; 3],
        grid_id = gridId: u64,
        launch = hLaunch: u64,
        device = device: u32,
        api = apiContext: OnStream,
    }
    Memcpy = MemcpyData {
        src_context = srcContext: u64,
        dst_context = dstContext: u64,
        src_public_stream = srcStream: u64,
        src_stream = hSrcStream: u64,
        dst_public_stream = dstStream: u64,
        dst_stream = hDstStream: u64,
        src_address = srcAddress: u64,
        dst_address = dstAddress: u64,
        size = size: u64,
        width = width: u64,
        height = height: u64,
        depth = depth: u64,
        src_pitch = srcPitch: u64,
        dst_pitch = dstPitch: u64,
        is_async = isAsync: u32,
        direction = direction: u32,
        api = apiContext: OnStream,
    }
    Memset = MemsetData {
        on = context: OnStream,
        address = address: u64,
        width = width: u64,
        height = height: u64,
        pitch = pitch: u64,
        element_size = elementSize: u32,
        value = value: u32,
        is_async = isAsync: u32,
    }
    Memop = BatchMemopData {
        on = context: OnStream,
        address = address: u64,
        value = value: u64,
        is_64_bits = type: u32,
        /// Padding, but for a reduction.
        operation = atomicOperation: std::mem::MaybeUninit<u32>,
    }
    Attach = UvmData {
        context = context: u64,
        visibility = visibility: u32,
        public_stream = stream: u64,
        stream = hStream: u64,
        address = address: u64,
    }
    GraphExec = GraphExecData {
        graph = graph: u64,
        exec = graphExec: u64,
        is_device_launch = isDeviceLaunch: u32,
        launches_graphs = containsDeviceGraphLaunches: u32,
        launching_context = deviceGraphLaunchesContext: u64,
    }
    Node = GraphNodeLaunchData {
        exec = graphExec: u64,
        launch_id = launchId: u32,
        node = node: u64,
        kind = nodeType: u32,
        work = launchData: NodeWork,
        is_upload = isGraphUpload: u32,
    }
    GraphLaunch = GraphLaunchData {
        on = context: OnStream,
        exec = graphExec: u64,
        is_upload = isGraphUpload: u32,
    }
    Event = EventData {
        event = event: u64,
        on = context: Stream,
    }
    External = ExternalMemoryData {
        context = context: u64,
        device = device: u32,
        handle = extMemory: u64,
        address = address: u64,
        size = size: u64,
    }
    Logged = ErrorLoggingData {
        message = message: *const c_char,
        thread = tid: u32,
        level = logLevel: u32,
    }
}

/// The copy is the largest member in every library, so what follows the union does not move.
#[repr(C)]
#[derive(Clone, Copy)]
pub union NodeWork {
    pub launch: Launch,
    pub memory: Memory,
    pub freed: u64,
    pub memcpy: Memcpy,
    pub memset: Memset,
}

/// Libraries before 13.5 have no green context in the middle of these three structures.
pub mod older {
    #[repr(C)]
    #[derive(Clone, Copy)]
    pub struct Context {
        pub context: u64,
        pub device: u32,
    }

    pub type Stream = super::OnStream;

    #[repr(C)]
    #[derive(Clone, Copy)]
    pub struct Event {
        pub event: u64,
        pub on: Stream,
    }

    impl From<Context> for super::Context {
        fn from(Context { context, device }: Context) -> Self {
            Self { context, green: 0, device }
        }
    }

    impl From<Stream> for super::Stream {
        fn from(Stream { context, public, stream }: Stream) -> Self {
            Self { context, green: 0, public, stream }
        }
    }

    impl From<Event> for super::Event {
        fn from(Event { event, on }: Event) -> Self {
            Self { event, on: on.into() }
        }
    }
}
