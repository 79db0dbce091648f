"""Runs against the stack of BERTH_HOME, which test/manual starts with the example fleet."""

import itertools
import unittest

import berth


class ClientTest(unittest.TestCase):
    def setUp(self):
        self.client = berth.Client(patience=30)

    def test_a_job_gives_its_output_and_exit_code(self):
        job = self.client.submit(["sh", "-c", 'echo "$0"; echo oh >&2; exit 3', "é 'a' $b"], gpu="L4", name="one")
        printed = {output.stderr: output.text for output in job.output(follow=True)}
        self.assertEqual(printed, {False: "é 'a' $b\n", True: "oh\n"})
        status = self.client.job("one").wait()
        self.assertEqual((status.id, status.state, status.exit_code), (job.id, "failed", 3))
        self.assertRaises(berth.JobFailed, status.check)
        types = [fact["type"] for fact in job.events()]
        self.assertEqual((types[0], types[-1]), ("berth.job.accepted.v1", "berth.job.finished.v1"))

    def test_long_output_keeps_its_letters_across_pages(self):
        job = self.client.submit("yes é€ | head -n 1000000")
        job.wait().check()
        self.assertTrue(job.logs() == "é€\n" * 1000000)

    def test_following_goes_through_every_attempt(self):
        job = self.client.submit("echo $BERTH_ATTEMPT; [ $BERTH_ATTEMPT = 2 ]", retries=1, not_before="+1s")
        self.assertEqual("".join(output.text for output in job.output(follow=True)), "1\n2\n")
        self.assertEqual(job.logs(attempt=1), "1\n")
        self.assertRaises(berth.Refused, job.logs, attempt=3)

    def test_a_sweep_keeps_its_order_and_can_be_followed(self):
        grid = self.client.sweep("echo $SEED $LR", {"SEED": range(2), "LR": ["1e-3", 0.5]}, name="grid")
        self.client.submit("true", after=grid).wait().check()
        self.assertEqual([grid.member(i).logs() for i in range(4)], ["0 1e-3\n", "0 0.5\n", "1 1e-3\n", "1 0.5\n"])
        self.assertEqual(self.client.job("grid[1-2]").status().details["counts"], {"succeeded": 2})
        self.assertRaises(berth.BerthError, grid.logs)

    def test_a_key_gives_one_job_and_cancel_ends_it(self):
        job = self.client.submit("sleep 600", key="k")
        self.assertEqual(self.client.submit("sleep 600", key="k").id, job.id)
        self.assertRaises(TimeoutError, job.wait, timeout=0)
        job.cancel()
        self.assertEqual(job.wait().state, "cancelled")

    def test_refusals_name_their_cause(self):
        for code, call in {
            "never_fits": lambda: self.client.submit("true", gpu="H100:64"),
            "invalid_spec": lambda: self.client.submit("true", nodez=2),
            "not_found": lambda: self.client.job("no/such?job"),
            "forbidden": lambda: berth.Client(token="wrong").job("one"),
        }.items():
            with self.assertRaises(berth.Refused) as raised:
                call()
            self.assertEqual(raised.exception.code, code)

    def test_a_tail_ends_unless_it_follows(self):
        self.assertEqual(len(list(self.client.events(follow=False, type="node.reported"))), 9)
        self.assertEqual(len(list(itertools.islice(self.client.events(after=0), 3))), 3)
