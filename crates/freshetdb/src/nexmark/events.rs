//! The people, auctions and bids of NEXMark. Each cell is a function of the seed and the event's
//! number, so any range of rows and any set of columns can be made on its own.

use std::ops::Range;

use super::dice::Dice;

/// Events come in rounds: one person, then three auctions, then 46 bids.
const ROUND: i64 = 50;
const AUCTIONS_PER_ROUND: i64 = 3;

/// 2025-01-01 12:00:00.
const START_MS: i64 = 1_735_732_800_000;
const EVENTS_PER_MS: i64 = 10;
const MAX_DISORDER_MS: i64 = 2_000;

const FIRST_ID: i64 = 1_000;
const ACTIVE_PEOPLE: i64 = 1_000;
const OPEN_AUCTIONS: i64 = 100;
/// The time in which `OPEN_AUCTIONS` more are opened.
const MEAN_AUCTION_MS: i64 = OPEN_AUCTIONS * ROUND / AUCTIONS_PER_ROUND / EVENTS_PER_MS;
/// A row may refer to one of this many ids that are yet to come.
const IDS_AHEAD: i64 = 10;
/// The hot key moves on after this many new ids.
const HOT_SPAN: i64 = 100;

const GIVEN_NAMES: [&str; 10] =
    ["Amara", "Boris", "Carmen", "Dev", "Elif", "Femi", "Greta", "Hugo", "Ines", "Jun"];
const SURNAMES: [&str; 9] =
    ["Adeyemi", "Berg", "Castro", "Doyle", "Endo", "Farkas", "Greco", "Haddad", "Ivanova"];
const CITIES: [&str; 10] =
    ["Mesa", "Yuma", "Irvine", "Modesto", "Nampa", "Medford", "Bend", "Yakima", "Everett", "Cody"];
const STATES: [&str; 6] = ["AZ", "CA", "ID", "OR", "WA", "WY"];
const HOT_CHANNELS: [&str; 4] = ["Search", "Social", "Email", "Direct"];
const COLD_CHANNELS: i64 = 10_000;

/// One of the three kinds of event.
#[derive(Debug)]
pub(super) struct Kind {
    pub function: &'static str,
    /// Its places in each round.
    slots: Range<i64>,
    pub columns: &'static [(&'static str, Cell)],
}

/// Makes a column's value for an event.
#[derive(Debug, Clone, Copy)]
pub(super) enum Cell {
    Integer(fn(Event) -> i64),
    /// In milliseconds.
    Time(fn(Event) -> i64),
    /// Appends ASCII.
    Text(fn(Event, &mut Vec<u8>)),
}

impl Kind {
    /// How many of the first `events` events are of this kind.
    pub(super) fn rows_among(&self, events: i64) -> i64 {
        let per_round = self.slots.end - self.slots.start;
        events / ROUND * per_round + (events % ROUND - self.slots.start).clamp(0, per_round)
    }

    /// The event that is this kind's row number `row`.
    pub(super) fn event(&self, seed: i64, row: i64) -> Event {
        let per_round = self.slots.end - self.slots.start;
        Event { seed, number: row / per_round * ROUND + self.slots.start + row % per_round }
    }
}

/// The lengths of `extra` bring the mean payloads to NEXMark's 200, 500 and 100 bytes.
pub(super) static KINDS: [Kind; 3] = [
    Kind {
        function: "nexmark_person",
        slots: 0..1,
        columns: &[
            ("id", Cell::Integer(|event| FIRST_ID + event.newest_person())),
            ("name", Cell::Text(name)),
            ("email_address", Cell::Text(email_address)),
            ("credit_card", Cell::Text(credit_card)),
            ("city", Cell::Text(|event, text| text.extend(event.dice(Draw::City).pick(&CITIES)))),
            ("state", Cell::Text(|event, text| text.extend(event.dice(Draw::State).pick(&STATES)))),
            ("date_time", Cell::Time(time)),
            ("extra", Cell::Text(|event, text| event.dice(Draw::Extra).letters(110..165, text))),
        ],
    },
    Kind {
        function: "nexmark_auction",
        slots: 1..1 + AUCTIONS_PER_ROUND,
        columns: &[
            ("id", Cell::Integer(|event| FIRST_ID + event.newest_auction())),
            ("item_name", Cell::Text(|event, text| event.dice(Draw::Name).letters(3..20, text))),
            ("description", Cell::Text(|event, text| event.dice(Draw::Item).letters(3..100, text))),
            ("initial_bid", Cell::Integer(|event| price(event, Draw::Price))),
            ("reserve", Cell::Integer(reserve)),
            ("date_time", Cell::Time(time)),
            ("expires", Cell::Time(expires)),
            ("seller", Cell::Integer(|event| person(event, 0))),
            ("category", Cell::Integer(|event| event.dice(Draw::Category).among(10..15))),
            ("extra", Cell::Text(|event, text| event.dice(Draw::Extra).letters(312..469, text))),
        ],
    },
    Kind {
        function: "nexmark_bid",
        slots: 1 + AUCTIONS_PER_ROUND..ROUND,
        columns: &[
            ("auction", Cell::Integer(auction)),
            ("bidder", Cell::Integer(|event| person(event, 1))),
            ("price", Cell::Integer(|event| price(event, Draw::Price))),
            ("channel", Cell::Text(channel_name)),
            ("url", Cell::Text(url)),
            ("date_time", Cell::Time(time)),
            ("extra", Cell::Text(|event, text| event.dice(Draw::Extra).letters(54..83, text))),
        ],
    },
];

#[derive(Debug, Clone, Copy)]
pub(super) struct Event {
    seed: i64,
    number: i64,
}

/// The independent choices of an event. Reordering them changes the data.
#[derive(Clone, Copy)]
enum Draw {
    Time,
    Name,
    Email,
    Card,
    City,
    State,
    Item,
    Price,
    Reserve,
    Expiry,
    Category,
    Person,
    Auction,
    Channel,
    Url,
    Extra,
}

impl Event {
    fn dice(self, draw: Draw) -> Dice {
        Dice::new([self.seed as u64, draw as u64, self.number as u64])
    }

    fn newest_person(self) -> i64 {
        self.number / ROUND
    }

    fn newest_auction(self) -> i64 {
        self.number / ROUND * AUCTIONS_PER_ROUND + (self.number % ROUND).min(AUCTIONS_PER_ROUND) - 1
    }
}

fn time(event: Event) -> i64 {
    let mut dice = event.dice(Draw::Time);
    let lag = if dice.percent(10) { dice.among(0..MAX_DISORDER_MS + 1) } else { 0 };
    START_MS + event.number / EVENTS_PER_MS - lag
}

fn expires(event: Event) -> i64 {
    time(event) + event.dice(Draw::Expiry).among(1..2 * MEAN_AUCTION_MS + 1)
}

/// From 100 to 100 million, with each number of digits as likely as another.
fn price(event: Event, draw: Draw) -> i64 {
    let mut dice = event.dice(draw);
    let least = 10_i64.pow(dice.among(2..8) as u32);
    dice.among(least..10 * least)
}

fn reserve(event: Event) -> i64 {
    price(event, Draw::Price) + price(event, Draw::Reserve)
}

/// Three in four are the hot person. `role` keeps the hot seller and the hot bidder apart.
fn person(event: Event, role: i64) -> i64 {
    let (mut dice, newest) = (event.dice(Draw::Person), event.newest_person());
    if dice.percent(75) { hot_id(newest) + role } else { cold_id(dice, newest, ACTIVE_PEOPLE) }
}

/// Half are the hot auction.
fn auction(event: Event) -> i64 {
    let (mut dice, newest) = (event.dice(Draw::Auction), event.newest_auction());
    if dice.percent(50) { hot_id(newest) } else { cold_id(dice, newest, OPEN_AUCTIONS) }
}

fn hot_id(newest: i64) -> i64 {
    FIRST_ID + newest / HOT_SPAN * HOT_SPAN
}

fn cold_id(mut dice: Dice, newest: i64, recent: i64) -> i64 {
    FIRST_ID + dice.among((newest + 1 - recent).max(0)..newest + 1 + IDS_AHEAD)
}

fn name(event: Event, text: &mut Vec<u8>) {
    let mut dice = event.dice(Draw::Name);
    text.extend(dice.pick(&GIVEN_NAMES));
    text.push(b' ');
    text.extend(dice.pick(&SURNAMES));
}

fn email_address(event: Event, text: &mut Vec<u8>) {
    let mut dice = event.dice(Draw::Email);
    dice.letters(3..7, text);
    text.push(b'@');
    dice.letters(3..5, text);
    text.extend(b".example");
}

fn credit_card(event: Event, text: &mut Vec<u8>) {
    let mut dice = event.dice(Draw::Card);
    for separator in ["", " ", " ", " "] {
        text.extend(separator.as_bytes());
        push_digits(dice.among(1_000..10_000), text);
    }
}

/// Half are hot channels, which have the negative numbers.
fn channel(event: Event) -> i64 {
    let mut dice = event.dice(Draw::Channel);
    let numbers = if dice.percent(50) { -(HOT_CHANNELS.len() as i64)..0 } else { 0..COLD_CHANNELS };
    dice.among(numbers)
}

fn channel_name(event: Event, text: &mut Vec<u8>) {
    match channel(event) {
        hot @ ..0 => text.extend(HOT_CHANNELS[(-1 - hot) as usize].as_bytes()),
        cold => {
            text.extend(b"channel-");
            push_digits(cold, text);
        }
    }
}

/// A channel has one URL, which for nine in ten of the cold ones carries an id.
fn url(event: Event, text: &mut Vec<u8>) {
    let channel = channel(event);
    let mut dice = Event { number: channel, ..event }.dice(Draw::Url);
    text.extend(b"https://www.example.com/");
    for _ in 0..3 {
        dice.letters(3..5, text);
        text.push(b'/');
    }
    text.extend(b"item.htm?query=1");
    if channel >= 0 && dice.percent(90) {
        text.extend(b"&channel_id=");
        push_digits(dice.among(0..1 << 31), text);
    }
}

fn push_digits(number: i64, text: &mut Vec<u8>) {
    if number >= 10 {
        push_digits(number / 10, text);
    }
    text.push(b'0' + (number % 10) as u8);
}
