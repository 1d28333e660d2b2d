"""Our cost on a whole LangChain call, as ratios of CPU time: uv run python -m benchmarks.overhead

Each contender goes through `ChatOpenAI` to a loopback server, which runs in another process and gives a good,
scripted reply at once. The contenders take turns, and each time is a median. Exits 1 if a ratio is too high.
"""

import json
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import get_context
from statistics import median

from pydantic import BaseModel

TARGET = 1.15
ROUNDS = 200
PROMPT = "Acme billed us 1,250 for 12 brass elbows."


class Line(BaseModel):
    item: str
    quantity: int


class Invoice(BaseModel):
    vendor: str
    total: int
    lines: list[Line]


INVOICE = Invoice(vendor="Acme", total=1250, lines=[Line(item="brass elbows", quantity=12)])


def pay(vendor: str, amount: int) -> str:
    """Pay a vendor."""
    return "Paid."


def order(item: str, quantity: int = 1) -> str:
    """Order an item."""
    return "Ordered."


class Model(BaseHTTPRequestHandler):
    """Gives the invoice if a format is asked for. Otherwise it calls `pay`, and then says that it has."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message, reason = {"content": "The bill is paid."}, "stop"
        if "response_format" in request:
            message = {"content": INVOICE.model_dump_json()}
        elif request["messages"][-1]["role"] == "user":
            function = {"name": "pay", "arguments": '{"vendor": "Acme", "amount": 1250}'}
            call = {"id": f"call_{len(request['messages'])}", "type": "function", "function": function}
            message, reason = {"tool_calls": [call]}, "tool_calls"
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
        usage = {"prompt_tokens": 70, "completion_tokens": 30, "total_tokens": 100}
        body = json.dumps({"id": "c", "model": "gpt-4o", "choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def serve(port):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    port.put(server.server_port)
    server.serve_forever()


@contextmanager
def loopback_url():
    context = get_context("spawn")
    port = context.Queue()
    process = context.Process(target=serve, args=(port,), daemon=True)
    process.start()
    try:
        yield f"http://127.0.0.1:{port.get()}"
    finally:
        process.terminate()


def contenders(url):
    """Return each job's contenders by name, the stock one first."""
    # Imported here, so that the server's process does without them.
    from langchain.agents import create_agent
    from langchain.agents.middleware import wrap_model_call
    from langchain_openai import ChatOpenAI

    from langchain_shield import RunnableWithRepair, ShieldMiddleware, shield

    model = ChatOpenAI(model="gpt-4o", base_url=url, api_key="key")

    @wrap_model_call
    def pass_through(request, handler):
        return handler(request)

    def extracting(runnable):
        assert runnable.invoke(PROMPT) == INVOICE
        return lambda: runnable.invoke(PROMPT)

    def agents(earlier_turns):
        def paying(model, *middleware):
            agent, history = create_agent(model, [pay, order], middleware=middleware), []
            for _ in range(earlier_turns + 1):
                state = {"messages": [*history, PROMPT]}
                history = agent.invoke(state)["messages"]
            assert history[-2].text == "Paid."
            return lambda: agent.invoke(state)

        return {
            "create_agent": paying(model),
            "a middleware that does nothing": paying(model, pass_through),
            "ShieldMiddleware": paying(model, ShieldMiddleware()),
            "shield(model)": paying(shield(model)),
        }

    def answering(model, *middleware):
        agent = create_agent(model, [pay, order], response_format=Invoice, middleware=middleware)
        assert agent.invoke({"messages": [PROMPT]})["structured_response"] == INVOICE
        return lambda: agent.invoke({"messages": [PROMPT]})

    return {
        "a structured call": {
            "with_structured_output": extracting(model.with_structured_output(Invoice)),
            "RunnableWithRepair": extracting(RunnableWithRepair(model, Invoice)),
        },
        "an agent's first turn, of two steps": agents(0),
        "its fifth turn": agents(4),
        "an agent's structured response": {
            "create_agent": answering(model),
            "ShieldMiddleware": answering(model, ShieldMiddleware()),
            "shield(model)": answering(shield(model)),
        },
    }


def median_seconds(calls):
    times, order = defaultdict(list), list(calls)
    for _ in range(ROUNDS):
        for name in order:
            start = time.process_time()
            calls[name]()
            times[name].append(time.process_time() - start)
        order.append(order.pop(0))  # None always runs first.
    return {name: median(times[name]) for name in calls}


def main():
    ratios = []
    print("| job | contender | ms | ratio |\n|---|---|--:|--:|")
    with loopback_url() as url:
        for job, calls in contenders(url).items():
            times = median_seconds(calls)
            stock, *_ = times.values()
            for name, seconds in times.items():
                ratios.append(seconds / stock)
                print(f"| {job} | {name} | {seconds * 1000:.2f} | {ratios[-1]:.2f} |")
    return max(ratios) > TARGET


if __name__ == "__main__":
    sys.exit(main())
