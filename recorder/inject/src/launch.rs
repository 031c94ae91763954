//! Kernel launches: which are recorded, and how their rows find their way back to them.

use std::ffi::{CStr, CString};

use rustc_hash::FxHashMap;
use warptrace_schema::Launch;
use warptrace_wire::{FIRST_RUN_TAG, KernelPlan, Message, Tally};

use crate::bypass::Bypass;
use crate::thread::{Errand, Thread};
use crate::{Library, sys};

struct Kernel {
    id: u32,
    module: u64,
    plan: KernelPlan,
    library: String,
    bypass: Option<Bypass>,
}

#[derive(Default)]
pub struct Kernels {
    by_function: FxHashMap<u64, Kernel>,
    announced: u32,
    /// The launches so far that the filters on names and ranges accept.
    accepted: Tally,
    /// The NVTX ranges that were asked about last, and the answer.
    range: Option<(String, bool)>,
    tags: u64,
}

impl Kernels {
    /// The driver may give the handles of a module's functions to others once it is unloaded.
    pub fn forget(&mut self, module: u64) {
        self.by_function.retain(|_, kernel| kernel.module != module);
    }

    pub fn next_tag(&mut self) -> u32 {
        self.tags += 1;
        (self.tags % u64::from(FIRST_RUN_TAG)) as u32
    }
}

/// pytest keeps the running test's id in a variable, followed by the stage that it is in.
pub fn running_test() -> String {
    let test = std::env::var_os("PYTEST_CURRENT_TEST").unwrap_or_default().to_string_lossy().into_owned();
    test.rsplit_once(" (").map_or("", |(id, _)| id).into()
}

impl Library {
    /// `node` is 0 for a launch that is not from a graph.
    pub fn launch(&self, thread: &mut Thread, launch: &sys::Launch, name: &CStr, node: u64) {
        let mut kernels = self.kernels.lock().unwrap();
        let Kernels { by_function, announced, accepted, range, .. } = &mut *kernels;
        let kernel = by_function.entry(launch.function).or_insert_with(|| {
            *announced += 1;
            let library = self.origins.lock().unwrap().of_module(launch.module);
            let id = *announced - 1;
            let mut plan = self.plan(thread, launch, name);
            let bypass = plan.unpatched.take().map(|unpatched| Bypass::new(id, unpatched));
            Kernel { id, module: launch.module, plan, library, bypass }
        });
        let (wanted, welcome, nvtx) = (kernel.plan.wanted, &self.channel.welcome, crate::nvtx::path());
        if welcome.filters_ranges && range.as_ref().is_none_or(|range| range.0 != nvtx) {
            let answer = self.channel.ask(&Message::NeedRange(nvtx.clone()));
            *range = Some((nvtx.clone(), answer.is_some_and(|answer| answer.0)));
        }
        let chosen = wanted && range.as_ref().is_none_or(|range| range.1);

        let (seq, call, stack) = self.origin(thread);
        let details = thread.driver_call().and_then(|call| call.launch());
        let of_node = thread.graph.as_ref().and_then(|graph| graph.kernel(node));
        let shared_bytes =
            details.as_ref().map(|details| details.shared_bytes).or(of_node.map(|node| node.shared_bytes));
        let ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]) = (launch.grid, launch.block);
        let [cluster_x, cluster_y, cluster_z] = launch.cluster.map(|blocks| blocks.max(1));
        let mut row = Launch {
            id: 0,
            process: 0,
            seq,
            call,
            stack,
            kernel: kernel.id,
            context: launch.on.context,
            stream: if node == 0 { launch.on.stream } else { launch.api.stream },
            node,
            grid_id: launch.grid_id,
            grid_x,
            grid_y,
            grid_z,
            block_x,
            block_y,
            block_z,
            cluster_x,
            cluster_y,
            cluster_z,
            shared_bytes: shared_bytes.unwrap_or(0),
            cooperative: details.as_ref().is_some_and(|details| details.cooperative),
            programmatic: details.as_ref().is_some_and(|details| details.programmatic),
            params: Vec::new(),
            recorded: false,
            nvtx,
            test: running_test(),
            device: launch.device,
            library: kernel.library.clone(),
            conditional: thread.graph.as_ref().map_or(0, |graph| graph.conditional()),
            run: 0,
        };
        row.recorded = chosen && accepted.admit(welcome.quota, &row);
        row.params = match (&details, of_node) {
            _ if !row.recorded => Vec::new(),
            (Some(details), _) => details.pack(&kernel.plan.params),
            (None, of_node) => of_node.map(|node| node.params.clone()).unwrap_or_default(),
        };
        // A graph's nodes of one function share their callback data, so all get the graph's tag, and
        // the record process drops the rows of those that are skipped.
        let graph_tag = thread.graph.as_ref().filter(|_| node != 0).map(|graph| graph.tag);
        let writes = if graph_tag.is_some() { wanted } else { row.recorded };
        if let Some(bypass) = &mut kernel.bypass {
            self.prepare_code(bypass, launch, name, writes);
        }
        let tag = graph_tag.unwrap_or_else(|| kernels.next_tag());
        self.watch_launch(thread, &row);
        // Until the record process has been told, no other thread may take this kernel for idle.
        self.channel.send(&Message::Launch { launch: row, tag });
        drop(kernels);

        let data = self
            .contexts
            .callback_data(launch.on.context, tag)
            .filter(|_| writes && self.channel.listening());
        if let Err(cause) = self.sanitizer.set_launch_data(launch, data.unwrap_or(0)) {
            self.channel.lost(cause);
        }
    }

    fn plan(&self, thread: &mut Thread, launch: &sys::Launch, name: &CStr) -> KernelPlan {
        let &sys::Launch { on: sys::OnStream { context, .. }, module, function, .. } = launch;
        let question = Message::NeedPlan {
            module,
            symbol: name.to_string_lossy().into(),
            pc: self.sanitizer.function_pc(module, name).unwrap_or(0),
            barrier_count: self.sanitizer.barrier_count(function),
        };
        let mut plan: KernelPlan = self.channel.ask(&question).map(|answer| answer.0).unwrap_or_default();
        self.probe(context, module, std::mem::take(&mut plan.probes), || {});
        for symbol in std::mem::take(&mut plan.functions) {
            if let Some(pc) =
                CString::new(symbol.as_str()).ok().and_then(|name| self.sanitizer.function_pc(module, &name))
            {
                self.channel.send(&Message::Function { module, symbol, pc });
            }
        }
        if !plan.variables.is_empty() {
            thread.errands.push(Errand::FindVariables {
                context,
                module,
                variables: std::mem::take(&mut plan.variables),
            });
        }
        plan
    }
}
