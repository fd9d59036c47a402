"""Generate the guides' synthetic data in this file's directory. No account, shop or paper in it is real."""

import csv
import random
from datetime import date, timedelta
from itertools import product
from pathlib import Path

OUTPUT_DIRECTORY = Path(__file__).parent
START_DATE = date(2024, 1, 1)

HOBBIES = ["baking", "birds", "chess", "cycling", "jazz", "pottery"]
ACCOUNTS_PER_HOBBY, DAYS, FOLLOWS_PER_DAY, UNFOLLOWS = 40, 60, 35, 10
# During its one burst of BURST_DAYS, an account is BURST_FACTOR times more likely to follow and to be followed.
BURST_FACTOR, BURST_DAYS = 8, 30

PRODUCTS = {
    "baking": ["loaf tin", "rye flour", "dough scraper", "proving basket", "rolling pin", "cooling rack"],
    "camping": ["tent", "stove", "sleeping bag", "lantern", "water filter", "ground sheet"],
    "drawing": ["sketchbook", "pencil set", "easel", "ink bottle", "brush pen", "eraser"],
    "garden": ["trowel", "watering can", "seed tray", "hose", "pruning saw", "compost bin"],
}
VARIANTS = ["basic", "compact", "large"]
N_USERS, PURCHASES_PER_USER = 300, 8

FIELDS = {
    "graphs": ["link prediction", "community detection", "random walks", "node embeddings"],
    "vision": ["image segmentation", "object tracking", "depth estimation", "optical flow"],
    "language": ["machine translation", "speech recognition", "question answering", "dependency parsing"],
    "databases": ["query planning", "index compression", "stream joins", "transaction logs"],
}
TITLE_PREFIXES = ["Faster", "Robust", "Sparse", "Scalable", "Adaptive", "Private"]
TITLE_SUFFIXES = ["by sampling", "on a budget", "with few labels", "revisited", "under noise"]
N_PAPERS, DAYS_BETWEEN_PAPERS, CITATIONS_PER_PAPER = 400, 2, 6

# A link is this many times more likely within one group (hobby, department or field),
# and within one subject (product variant or paper subject).
SAME_GROUP_FACTOR, SAME_SUBJECT_FACTOR = 25, 6


def write_csv(name, header, rows):
    path = OUTPUT_DIRECTORY / name
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def generate_follows(rng):
    """Write follows/. Accounts prefer their own hobby, their followers, two-hop neighbors and accounts in a burst."""
    hobbies = {f"{hobby}-{number}": hobby for hobby in HOBBIES for number in range(1, ACCOUNTS_PER_HOBBY + 1)}
    accounts, follow_dates = list(hobbies), {}
    peak_day = {account: rng.randint(0, DAYS) for account in accounts}

    def get_activity(account, day):
        return BURST_FACTOR if abs(day - peak_day[account]) <= BURST_DAYS / 2 else 1

    def compute_follow_weight(follower, other, day):
        is_two_hop = any((friend, other) in follow_dates for friend in followed[follower])
        hobby_factor = SAME_GROUP_FACTOR if hobbies[follower] == hobbies[other] else 1
        is_candidate = other != follower and (follower, other) not in follow_dates
        return (
            is_candidate
            * hobby_factor
            * get_activity(other, day)
            * (1 + 2 * is_two_hop + 6 * ((other, follower) in follow_dates))
        )

    followed = {account: [] for account in accounts}
    for day in range(DAYS + 1):
        for follower in rng.choices(accounts, [get_activity(account, day) for account in accounts], k=FOLLOWS_PER_DAY):
            (other,) = rng.choices(accounts, [compute_follow_weight(follower, other, day) for other in accounts])
            followed[follower].append(other)
            follow_dates[follower, other] = START_DATE + timedelta(day)
    rows = [(*pair, day) for pair, day in follow_dates.items()]
    earlier, today = rows[:-FOLLOWS_PER_DAY], rows[-FOLLOWS_PER_DAY:]
    today += [("newcomer", other, today[-1][2]) for other in ("jazz-3", "jazz-8", "jazz-21")]
    write_csv("follows/follows.csv", ["follower", "followed", "date"], earlier)
    write_csv("follows/today.csv", ["follower", "followed", "date"], today)
    write_csv("follows/unfollows.csv", ["follower", "followed"], [row[:2] for row in rng.sample(earlier, UNFOLLOWS)])


def generate_shop(rng):
    """Write shop/. Each user prefers one department and one product variant."""
    items = [
        (variant, name, department)
        for department, names in PRODUCTS.items()
        for name, variant in product(names, VARIANTS)
    ]
    purchases = []
    for user in range(1, N_USERS + 1):
        favorite, preferred = rng.choice(list(PRODUCTS)), rng.choice(VARIANTS)
        weights = [
            SAME_GROUP_FACTOR ** (group == favorite) * SAME_SUBJECT_FACTOR ** (variant == preferred)
            for variant, _, group in items
        ]
        bought = rng.choices(range(1, len(items) + 1), weights, k=PURCHASES_PER_USER)
        purchases += [(user, item) for item in sorted(set(bought))]
    write_csv("shop/purchases.csv", ["user_id", "item_id"], purchases)
    rows = [(number, f"{variant} {name}", department) for number, (variant, name, department) in enumerate(items, 1)]
    write_csv("shop/items.csv", ["id", "name", "department"], rows)


def generate_papers(rng):
    """Write papers/. Each paper cites earlier papers, mostly on its own subject."""
    subjects = [(field, subject) for field, names in FIELDS.items() for subject in names]
    titles = rng.sample(list(product(TITLE_PREFIXES, subjects, TITLE_SUFFIXES)), N_PAPERS)
    table, citations = [], []
    for number, (prefix, (field, subject), suffix) in enumerate(titles):
        paper, day = f"p{number + 1}", START_DATE + timedelta(DAYS_BETWEEN_PAPERS * number)
        earlier = [topic for _, topic, _ in titles[:number]]
        weights = [
            SAME_GROUP_FACTOR ** (cited_field == field) * SAME_SUBJECT_FACTOR ** (cited_subject == subject)
            for cited_field, cited_subject in earlier
        ]
        cited = rng.choices(range(number), weights, k=CITATIONS_PER_PAPER) if number else []
        citations += [(paper, f"p{other + 1}", day) for other in sorted(set(cited))]
        table.append((paper, f"{prefix} {subject} {suffix}", field, day))
    write_csv("papers/citations.csv", ["citing", "cited", "date"], citations)
    write_csv("papers/papers.csv", ["id", "title", "field", "date"], table)


if __name__ == "__main__":
    for generate_dataset in generate_follows, generate_shop, generate_papers:
        generate_dataset(random.Random(0))
