//! Gives a run its thread, and keeps it in the registry for as long as that lives.

use std::thread;

use shoal_store::StoredRun;
use tokio::runtime::Handle;

use crate::{
    Error, RunHandle,
    plan::RunPlan,
    registry::RunRegistry,
    run::{Driver, RunServices, RunStart},
};

/// Hundreds of runs may be waiting, and each one's stack counts against a limit on the process's memory.
const STACK_BYTES: usize = 512 << 10;

pub struct RunStarter {
    pub services: RunServices,
    pub registry: RunRegistry,
}

impl RunStarter {
    pub fn start(&self, stored: StoredRun, plan: RunPlan, start: RunStart) -> Result<RunHandle, Error> {
        let (driver, inbox) = Driver::new(self.services.clone(), stored, plan, start);
        let handle = driver.handle().clone();
        let key = handle.key();
        // The run is entered first, so that one that ends at once is still removed after it was entered.
        self.registry.insert(handle.clone());

        let store = self.services.context.store.clone();
        let shutdown_waits = self.services.context.tasks.token();
        let registry = self.registry.clone();
        let runtime = Handle::current();
        let own_handle = handle.clone();
        let run_thread = move || {
            let _shutdown_waits = shutdown_waits;
            let _in_runtime = runtime.enter();
            driver.run(inbox);
            let has_ended = own_handle.has_ended();
            // If the database has refused the run's end, only its handle can show that, so it stays.
            if has_ended && store.journal.rejection(key).is_some() {
                return;
            }
            if has_ended {
                store.folder.run(key).remove_validation_file();
            }
            registry.remove(key);
        };
        let builder = thread::Builder::new().name(format!("run-{}", handle.id())).stack_size(STACK_BYTES);
        builder.spawn(run_thread).inspect_err(|_| self.registry.remove(key))?;
        Ok(handle)
    }
}
