//! Tasks that take turns on one CPU.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

use runheap::tags::{ByOwner, Query, Tag};
use runheap_model::tags::{Block, origin, rig, summary};

async fn yield_now() {
    let mut has_waited = false;
    poll_fn(|_| match std::mem::replace(&mut has_waited, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
    .await;
}

#[test]
fn scopes_that_are_held_across_an_await_stay_with_their_task_even_if_it_is_cancelled() {
    let heap = rig::<ByOwner<16, 1>>();
    let tags = heap.tags();
    let task = async |size| {
        let first = Block::new(&heap, size);
        let _scope = tags.enter(Tag::new().kind("packet"));
        yield_now().await;
        (first, Block::new(&heap, 10 * size))
    };
    let mut tasks = [("net", 1), ("disk", 2), ("usb", 3)]
        .map(|(name, size)| Box::pin(tags.scoped(origin(name), task(size))));

    let _executor = tags.enter(origin("executor"));
    let mut context = Context::from_waker(Waker::noop());
    assert!((tasks.iter_mut()).all(|task| task.as_mut().poll(&mut context).is_pending()));
    let [mut net, mut disk, cancelled] = tasks;
    drop(cancelled);
    let _own = Block::new(&heap, 5);
    let _blocks = [&mut net, &mut disk].map(|task| task.as_mut().poll(&mut context));
    assert_eq!(
        summary(tags, Query::new()),
        "disk/=2 disk/packet=20 executor/=5 net/=1 net/packet=10"
    );
    assert_eq!(tags.current().unwrap().to_string(), "executor");
}
