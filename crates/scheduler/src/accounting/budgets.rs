//! Whether a job is within its budgets, and how much of each is left.

use regatta_model::DateTime;
use regatta_model::queue::budget::{Budget, BudgetStanding, Unit, WhenSpent, hours};
use regatta_model::queue::tree::MemberId;
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::amounts::Amounts;

use super::Accounting;
use super::meter::hours_of;
use crate::job::Shape;
use crate::state::Request;
use crate::world::World;
use crate::world::setup::Catalogue;

/// Sums of hours are rounded, and a job that fits exactly must still fit.
const ROUNDING: f64 = 1e-9;

/// One limit of one budget, as it stands.
#[derive(Clone, Copy)]
pub struct Limit<'a> {
    member: MemberId,
    budget: &'a Budget,
    user: Option<&'a str>,
    unit: Unit,
    hours: f64,
    used: f64,
    set_aside: f64,
}

impl Limit<'_> {
    /// What admission sets aside for the job. Without a timeout that is nothing.
    fn cost(&self, shape: &Shape) -> f64 {
        let rate = self.unit.of(Amounts::of(&shape.requests));
        rate * shape.timeout.map_or(0.0, hours_of)
    }

    fn is_too_low_for(&self, shape: &Shape) -> bool {
        let left = self.hours - self.used - self.set_aside;
        let draws_on_it = self.unit.of(Amounts::of(&shape.requests)) > 0.0;
        draws_on_it && (left <= 0.0 || self.cost(shape) > left + ROUNDING)
    }

    /// A job that cannot be preempted could not make way for others, so it cannot run below them.
    pub fn holds_back(&self, shape: &Shape) -> bool {
        self.budget.when_spent == WhenSpent::Hold || shape.is_protected
    }

    pub fn standing(&self, world: &World) -> BudgetStanding {
        BudgetStanding {
            of: world.catalogue.tree().title(self.member),
            user: self.user.map(str::to_owned),
            unit: self.unit.words().to_owned(),
            limit: self.hours,
            used: self.used,
            set_aside: self.set_aside,
            renews_at: self.budget.period_at(world.now).end,
        }
    }

    /// The figure is what is left, and not what is used, since only the latter changes with every
    /// second that a run with a timeout goes on.
    pub fn reason(&self, world: &World, shape: &Shape) -> Reason {
        let standing = self.standing(world);
        let title = standing.title();
        let unit = self.unit.words();
        let limit = hours(self.hours);
        let left = self.hours - self.used - self.set_aside;
        let cost = self.cost(shape);
        let renewal = standing.renews_at.format("%F %T UTC");
        let message = if cost > self.hours + ROUNDING {
            format!(
                "It needs {} {unit} until its timeout, and all of {title} is {limit}. Shorten the \
                 timeout, or ask for less.",
                hours(cost)
            )
        } else if left <= 0.0 {
            format!(
                "Waiting for {title}: all {limit} {unit} are used or set aside. It renews at {renewal}."
            )
        } else {
            format!(
                "Waiting for {title}: it needs {} {unit} until its timeout, and {} of {limit} are \
                 left. It renews at {renewal}.",
                hours(cost),
                hours(left)
            )
        };
        Reason::new(ReasonCode::Budget, message)
    }
}

impl Accounting {
    /// The limits of a member's budget for one user, or for all together.
    fn limits<'a>(
        &self,
        catalogue: &'a Catalogue,
        member: MemberId,
        user: Option<&'a str>,
        now: DateTime,
    ) -> impl Iterator<Item = Limit<'a>> {
        Unit::ALL.into_iter().filter_map(move |unit| {
            let gauge = &self.gauges[self.wiring[member.0].budget?];
            let budget = catalogue.budget(member)?;
            let allowance = user.map_or(budget.in_all(), |_| budget.per_user);
            let hours = allowance.limit(unit)?;
            let meter = gauge.read(user, now);
            Some(Limit {
                member,
                budget,
                user,
                unit,
                hours,
                used: unit.of(meter.used()).max(0.0),
                set_aside: unit.of(meter.set_aside()).max(0.0),
            })
        })
    }

    fn users_of(&self, member: MemberId) -> impl Iterator<Item = &str> {
        let gauge = self.wiring[member.0].budget.map(|at| &self.gauges[at]);
        let users = gauge.into_iter().flat_map(|gauge| gauge.users.keys());
        users.map(String::as_str)
    }

    /// A limit that leaves too little for the job. One that holds it back comes before any other.
    pub fn spent_limit<'a>(&self, world: &'a World, request: Request<'a>) -> Option<Limit<'a>> {
        self.renews_at?;
        let shape = request.shape;
        let mut found = None;
        for member in world.catalogue.tree().path(request.queue) {
            for user in [None, Some(shape.owner.as_str())] {
                for limit in self.limits(&world.catalogue, member, user, world.now) {
                    if limit.is_too_low_for(shape) {
                        if limit.holds_back(shape) {
                            return Some(limit);
                        }
                        found = Some(limit);
                    }
                }
            }
        }
        found
    }
}

/// A limit of which much has been used.
pub struct LowBudget {
    pub standing: BudgetStanding,
    /// The queues that draw on it.
    pub queues: Vec<String>,
}

impl World {
    /// The budgets of a queue and the cohorts above it. The limits of `perUser` are given for `user`,
    /// or for every user who has drawn on them.
    pub fn budgets(&self, queue: &str, user: Option<&str>) -> Vec<BudgetStanding> {
        let tree = self.catalogue.tree();
        let mut standings = Vec::new();
        for member in tree.queue(queue).into_iter().flat_map(|id| tree.path(id)) {
            let mut users: Vec<Option<&str>> = match user {
                Some(user) => vec![Some(user)],
                None => self.accounting.users_of(member).map(Some).collect(),
            };
            users.push(None);
            users.sort_unstable();
            for user in users {
                let limits = self
                    .accounting
                    .limits(&self.catalogue, member, user, self.now);
                standings.extend(limits.map(|limit| limit.standing(self)));
            }
        }
        standings
    }

    /// The limits of which at least this part has been used.
    pub fn low_budgets(&self, part: f64) -> Vec<LowBudget> {
        let tree = self.catalogue.tree();
        let mut low = Vec::new();
        for member in tree.ids() {
            for user in self.accounting.users_of(member).map(Some).chain([None]) {
                let limits = self
                    .accounting
                    .limits(&self.catalogue, member, user, self.now);
                for limit in limits.filter(|it| it.used > 0.0 && it.used >= it.hours * part) {
                    let queues = tree.queues_under(member).into_iter();
                    low.push(LowBudget {
                        standing: limit.standing(self),
                        queues: queues.map(|id| tree.member(id).name.clone()).collect(),
                    });
                }
            }
        }
        low
    }
}
