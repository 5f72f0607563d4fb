//! Tests of how requests share memory, in paused time.

use std::sync::Weak;

use futures::poll;

use super::*;

fn reservation(budget: &Arc<Budget>, user: &str) -> Reservation {
    Reservation::for_user(budget.clone(), user)
}

async fn holding(budget: &Arc<Budget>, user: &str, bytes: usize) -> Reservation {
    let reservation = reservation(budget, user);
    reservation.scope(reserve(bytes)).await.unwrap();
    reservation
}

#[tokio::test(start_paused = true)]
async fn a_user_who_has_taken_all_they_can_leaves_room_for_others() {
    let budget = Arc::default();
    let _half = holding(&budget, "greedy", USER_BYTES).await;
    let _overdrawn = holding(&budget, "greedy", 10 * POOL_BYTES).await;

    let more = reservation(&budget, "greedy")
        .scope(reserve(FREE_BYTES + 1))
        .await;
    assert!(matches!(more, Err(Error::Busy)));
    holding(&budget, "greedy", FREE_BYTES).await;
    holding(&budget, "other", USER_BYTES).await;
}

#[tokio::test(start_paused = true)]
async fn an_upload_never_overdraws() {
    let budget = Arc::default();
    let first = holding(&budget, "user", USER_BYTES).await;
    let mut upload = Box::pin(reservation(&budget, "user").scope(reserve_for_upload(USER_BYTES)));
    assert!(poll!(&mut upload).is_pending());
    drop(first);
    upload.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_unread_answer_holds_up_its_own_user_alone_until_it_is_read() {
    let budget = Arc::default();
    let request = holding(&budget, "slow", 2 * POOL_BYTES).await;
    let answer = request.exchange_for(Bytes::from(vec![0; USER_BYTES + 1]));
    assert_eq!(budget.reserved_bytes(), USER_BYTES + 1);

    let mut next = Box::pin(Reservation::new(budget.clone()).scope(charge_to("slow")));
    assert!(poll!(&mut next).is_pending());
    holding(&budget, "other", 2 * POOL_BYTES).await;
    drop(answer);
    next.await.unwrap();
    assert_eq!(budget.reserved_bytes(), 0);
}

#[tokio::test(start_paused = true)]
async fn requests_that_grow_in_steps_all_finish_within_the_pool_and_one_overdraft() {
    for seed in 0..20 {
        let budget: Arc<Budget> = Arc::default();
        let mut random = fastrand::Rng::with_seed(seed);
        let reservations: Vec<Reservation> = (0..40)
            .map(|_| reservation(&budget, &format!("user{}", random.u8(..4))))
            .collect();
        let accounts: Vec<Weak<Account>> = reservations
            .iter()
            .map(|reservation| Arc::downgrade(&reservation.0))
            .collect();
        let check = || {
            let overdrawn = accounts
                .iter()
                .filter_map(Weak::upgrade)
                .filter(|account| account.held.lock().overdraft.is_some());
            assert!(overdrawn.count() <= 1);
            assert!(budget.reserved_bytes() <= POOL_BYTES);
        };
        let requests = reservations.into_iter().map(|reservation| {
            let steps: Vec<usize> = (0..3).map(|_| random.usize(..USER_BYTES)).collect();
            reservation.scope(async move {
                for bytes in steps {
                    reserve(bytes).await?;
                    check();
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                Result::Ok(())
            })
        });
        let outcomes = futures::future::join_all(requests).await;
        assert!(outcomes.iter().all(Result::is_ok), "seed {seed}");
        assert_eq!(budget.reserved_bytes(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unread_answer_larger_than_the_pool_leaves_others_their_half() {
    let budget: Arc<Budget> = Arc::default();
    let _unread = Reservation::for_user(budget.clone(), "slow")
        .exchange_for(Bytes::from(vec![0; POOL_BYTES + 1]));
    let upload = Reservation::for_user(budget, "other").scope(reserve_for_upload(USER_BYTES));
    upload.await.unwrap();
}
