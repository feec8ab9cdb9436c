"""Verifiers that tests name as `module:name`, so that worker processes can load them."""

import multiprocessing
import os
import re
import sqlite3
import time

# At import, as users write it: it works only in the thread that made it.
DATABASE = sqlite3.connect(":memory:")


def runs_sql(problem, response):
    print("A verifier may print.")
    if response == "crash":
        os._exit(1)
    if response == "regex":
        re.fullmatch(r"(a+)+", "a" * 60 + "b")
    return DATABASE.execute(response).fetchall() == [(problem.columns["value"],)]


class Words:
    def __call__(self, problem, response):
        return self.extract(problem, response).lower() == problem.columns["word"]

    def extract(self, problem, response):
        return response.rpartition("=>")[2].strip() if "=>" in response else None

    def equivalent(self, problem, first, second):
        return first.lower() == second.lower()


def forks(problem, response):
    """As a verifier of programs does. Its child holds the named pipe `response` open."""

    def child():
        os.write(os.open(response, os.O_WRONLY), b"!")
        time.sleep(20)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()


async def chatters(problem, response):
    print("A verifier may print.")
    return True


def leaks(problem, response):
    raise PermissionError("The service refused made-up-key.")
