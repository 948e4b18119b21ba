//! Showing that a long step is under way, on a terminal only.

use std::{
    io::{self, IsTerminal},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tensorkeep::{Progress, Watch};

/// A step that ends sooner shows nothing.
const DELAY: Duration = Duration::from_millis(300);
const TICK: Duration = Duration::from_millis(100);

/// Does `work`, which must print nothing, under a spinner that becomes a bar while the library streams bytes.
pub(crate) fn during<T>(label: &'static str, work: impl FnOnce() -> T) -> T {
    with_bar(label, |bar| Watch::new().progress(move |progress| bar.set(progress)).during(work))
}

fn with_bar<T>(label: &'static str, work: impl FnOnce(Bar) -> T) -> T {
    let bar = ProgressBar::hidden().with_message(label).with_style(style("{msg} {spinner} {elapsed}"));
    if !io::stderr().is_terminal() {
        return work(Bar(bar));
    }
    thread::scope(|scope| {
        let (_until_done, done) = mpsc::channel::<()>();
        let shown = bar.clone();
        scope.spawn(move || {
            let goes_on_after = |wait| done.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
            if goes_on_after(DELAY) {
                shown.set_draw_target(ProgressDrawTarget::stderr());
                while goes_on_after(TICK) {
                    shown.tick();
                }
                shown.finish_and_clear();
            }
        });
        work(Bar(bar))
    })
}

struct Bar(ProgressBar);

impl Bar {
    fn set(&self, progress: Progress) {
        if self.0.length().is_none() {
            self.0
                .set_style(style("{msg} {wide_bar} {binary_bytes}/{binary_total_bytes} {binary_bytes_per_sec} {eta}"));
        }
        self.0.set_length(progress.total);
        self.0.set_position(progress.done);
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}
