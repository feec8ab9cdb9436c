"""Teach a model to answer questions by querying a SQLite database. sql_client.py asks it."""

import random
import sqlite3

import stratagem

TEAMS, draw = ["sales", "design", "legal", "support", "finance", "research"], random.Random(0)
ASKS = {
    "How many people in {} earn over {}?": "COUNT(*)",
    "What do the people in {} who earn over {} earn in all?": "SUM(pay)",
    "What is the lowest pay in {} that is over {}?": "MIN(pay)",
}

database = sqlite3.connect(":memory:", check_same_thread=False)
database.execute("CREATE TABLE staff (name TEXT, team TEXT, pay INTEGER)")
people = [(f"p{n}", TEAMS[n % 6], draw.randrange(99)) for n in range(300)]
database.executemany("INSERT INTO staff VALUES (?, ?, ?)", people)
# The model writes the queries, so they may only read.
READS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)
database.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY * (action not in READS))


def query(sql: str) -> list:
    """Run a query on the table staff (name TEXT, team TEXT, pay INTEGER).

    Args:
        sql: One SQLite SELECT statement.
    """
    return database.execute(sql).fetchmany(20)


def row(ask, team, pay):
    [[answer]] = query(f"SELECT {ASKS[ask]} FROM staff WHERE team = '{team}' AND pay > {pay}")
    return {"question": ask.format(team, pay), "answer": answer}


if __name__ == "__main__":
    rows = [row(ask, team, pay) for ask in ASKS for team in TEAMS for pay in range(20, 70, 3)]
    problems = stratagem.load_problems(rows, tools=[query])
    summary = stratagem.teach("ibm-granite/granite-4.0-350m", problems, "runs/agent", tokens=10_000)
    for name in ("before", "after"):
        print(f"{name}: {summary['stages'][name]['accuracy']:.0%}")
