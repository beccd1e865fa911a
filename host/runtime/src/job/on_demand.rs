//! Runs a service's tasks in order, on a thread that exists only while there is work. A host may run many quiet jobs.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, Select, Sender, TryRecvError, unbounded};
use parking_lot::Mutex;
use tidemill_core::error::{At, Error, Result};
use tidemill_core::limits::GUEST_THREAD_STACK_BYTES;

/// How long the thread waits for another task. The tasks of one flush come more often than this.
const LINGER: Duration = Duration::from_millis(20);

pub(super) trait Service: Send + 'static {
    type Task: Send + 'static;
    /// The thread's name.
    const NAME: &str;

    /// `Break` ends the service.
    fn perform(&mut self, task: Self::Task) -> Result<ControlFlow<()>>;

    /// Does a little of any work that is left for when no task waits. Returns false if there is none.
    fn use_spare_time(&mut self) -> Result<bool>;
}

/// Gets the error that ends a thread.
pub(super) type OnFailure = Arc<dyn Fn(Error) + Send + Sync>;

/// Dropping this waits for the tasks that have been sent.
pub(super) struct OnDemand<S: Service> {
    /// `None` only while this is dropped.
    tasks: Option<Sender<S::Task>>,
    shared: Arc<Shared<S>>,
    thread: Mutex<Option<JoinHandle<()>>>,
    on_failure: OnFailure,
}

struct Shared<S: Service> {
    tasks: Receiver<S::Task>,
    /// The service while it has no thread. `None` for good once it has ended.
    resting: Mutex<Option<S>>,
}

impl<S: Service> OnDemand<S> {
    pub fn start(service: S, on_failure: OnFailure) -> Self {
        let (send, tasks) = unbounded();
        let shared = Arc::new(Shared { tasks, resting: Mutex::new(Some(service)) });
        let started = Self { tasks: Some(send), shared, thread: Mutex::default(), on_failure };
        started.wake_if(|_| true);
        started
    }

    /// If the service has failed, `on_failure` has had its error, and the task is never performed.
    pub fn send(&self, task: S::Task) {
        drop(self.tasks.as_ref().expect("it is not being dropped").send(task));
        self.wake_if(|_| true);
    }

    /// Starts the thread if there is none and the service `has_work`.
    pub fn wake_if(&self, has_work: impl FnOnce(&S) -> bool) {
        // Held throughout, so that the handle that is kept is the latest thread's.
        let mut thread = self.thread.lock();
        let Some(service) = self.shared.resting.lock().take_if(|service| has_work(service)) else { return };
        let shared = self.shared.clone();
        match spawn(S::NAME, self.on_failure.clone(), move || shared.serve(service)) {
            Ok(started) => *thread = Some(started),
            Err(error) => (self.on_failure)(error),
        }
    }
}

impl<S: Service> Drop for OnDemand<S> {
    fn drop(&mut self) {
        self.tasks = None;
        drop(self.thread.get_mut().take().map(JoinHandle::join));
        drop(self.shared.resting.lock().take());
    }
}

impl<S: Service> Shared<S> {
    fn serve(&self, mut service: S) -> Result<()> {
        loop {
            match self.tasks.try_recv() {
                Ok(task) => {
                    if service.perform(task)?.is_break() {
                        return Ok(());
                    }
                }
                Err(TryRecvError::Disconnected) => return Ok(()),
                Err(TryRecvError::Empty) if service.use_spare_time()? => {}
                Err(TryRecvError::Empty) if self.has_task_soon() => {}
                Err(TryRecvError::Empty) => {
                    // A sender queues its task before it takes this lock, so either side sees the other.
                    let mut resting = self.resting.lock();
                    if self.tasks.is_empty() {
                        *resting = Some(service);
                        return Ok(());
                    }
                }
            }
        }
    }

    fn has_task_soon(&self) -> bool {
        let mut select = Select::new();
        select.recv(&self.tasks);
        select.ready_timeout(LINGER).is_ok()
    }
}

pub(super) fn spawn(
    name: &str,
    on_failure: OnFailure,
    run: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<JoinHandle<()>> {
    let run = move || {
        // Report a panic as an error, or the loop would wait for ever.
        let panicked = |_| Err(Error::io("a background thread", "it panicked, which is a bug in Tidemill"));
        catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(panicked).unwrap_or_else(&*on_failure);
    };
    // Migrations run guest code, which needs the larger stack.
    thread::Builder::new().name(name.into()).stack_size(GUEST_THREAD_STACK_BYTES).spawn(run).at("a new thread")
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::thread::ThreadId;

    use super::*;

    struct Echo(Sender<(u32, ThreadId)>);

    impl Service for Echo {
        type Task = u32;
        const NAME: &str = "echo";

        fn perform(&mut self, task: u32) -> Result<ControlFlow<()>> {
            self.0.send((task, thread::current().id())).unwrap();
            Ok(ControlFlow::Continue(()))
        }

        fn use_spare_time(&mut self) -> Result<bool> {
            Ok(false)
        }
    }

    #[test]
    fn tasks_keep_their_order_while_threads_come_and_go() {
        let (echo, echoed) = unbounded();
        let service = OnDemand::start(Echo(echo), Arc::new(|error| panic!("{error}")));
        for task in 0..40 {
            service.send(task);
            match task % 4 {
                0 => while service.shared.resting.lock().is_none() {},
                1 => thread::sleep(LINGER),
                _ => {}
            }
        }
        drop(service);
        let (tasks, threads): (Vec<_>, HashSet<_>) = echoed.iter().unzip();
        assert_eq!(tasks, Vec::from_iter(0..40));
        assert!(threads.len() > 10);
    }
}
