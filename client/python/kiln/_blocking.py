"""The blocking client."""

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, TypeVar, Unpack

import grpc

from kiln import (
    _calls,
    _export,
    _generation,
    _handles,
    _model,
    _operations,
    _sessions,
    _tensors,
    messages,
)
from kiln._calls import Attempts, Call, Channels, Converse, Listen, Need, Operation, Steps, Turn
from kiln._endpoint import Credentials, Endpoint
from kiln._generation import Answer, Decoding
from kiln._handles import Dropped, Kept
from kiln._local import LocalServer
from kiln._model import Graph, Invocation, NameOptions, Options, Result, Submitted

T = TypeVar("T")


class _Conversation:
    def __init__(self, start: Callable[..., Any]) -> None:
        self._outbox: SimpleQueue[Any] = SimpleQueue()
        self._replies = start(iter(self._outbox.get, None))

    def take_turn(self, message: Any) -> Any:
        self._outbox.put(message)
        try:
            return next(self._replies)
        except grpc.RpcError as error:
            raise _calls.refusal(error) from None
        except StopIteration:
            raise _calls.no_reply() from None

    def close(self) -> None:
        self._outbox.put(None)
        self._replies.cancel()


class _Listener:
    def __init__(self, call: Any) -> None:
        self._call = call

    def take_turn(self, message: object) -> Any:
        try:
            reply = next(self._call, None)
        except grpc.RpcError as error:
            if message is Listen.END:
                return None
            raise _calls.refusal(error) from None
        if reply is None and message is not Listen.END:
            raise _calls.no_reply()
        return reply

    def close(self) -> None:
        self._call.cancel()


class _Connection:
    def __init__(self, endpoint: Endpoint, retry_s: float) -> None:
        self._endpoint, self._retry_s = endpoint, retry_s
        self._channels = Channels(
            partial(endpoint.open_channel, grpc.insecure_channel, grpc.secure_channel)
        )
        self.dropped = Dropped()
        self.local_server: LocalServer | None = None  # It lasts as long as any model does.

    def attempts(self, call: Call) -> Attempts:
        return Attempts(call, self._endpoint, self._retry_s)

    def new_handle(self, tensor: messages.Tensor, as_torch: bool) -> "Handle":
        return Handle(self, tensor, as_torch)

    def close(self) -> None:
        dropped, self.dropped = self.dropped, Dropped()  # Closing again must make no call.
        self.perform(_handles.release_on_closing(dropped))
        for channel in self._channels.all():
            channel.close()
        if self.local_server:
            self.local_server.stop()

    def perform(self, operation: Operation[T]) -> T:
        with closing(operation):  # After an interrupt too.
            for need in (steps := Steps(operation)):
                try:
                    steps.send(self._meet(need))
                except Exception as error:
                    steps.throw(error)
        return steps.result

    def _meet(self, need: Need) -> Any:
        if isinstance(need, Call):
            return self._call(need)
        if isinstance(need, Sequence):
            with ThreadPoolExecutor() as pool:
                return list(pool.map(self._call, need))
        if isinstance(need, Converse):
            method, headers = self._channels.method(need.method), self._endpoint.headers
            return _Conversation(partial(method, timeout=need.timeout_s, metadata=headers))
        if isinstance(need, Listen):
            call, headers = need.call, self._endpoint.headers
            method = self._channels.method(call.method, call.channel)
            return _Listener(method(call.request, timeout=need.timeout_s, metadata=headers))
        if isinstance(need, Turn):
            return need.conversation.take_turn(need.message)
        return need()

    def _call(self, call: Call) -> Any:
        attempts = self.attempts(call)
        while True:
            request = attempts.requests() if callable(call.request) else call.request
            try:
                reply = self._channels.method(call.method, call.channel)(
                    request, timeout=attempts.timeout_s, metadata=self._endpoint.headers
                )
                if call.new_sink:
                    stream, reply = reply, call.new_sink()
                    for message in stream:
                        reply.add(message)
            except grpc.RpcError as error:
                time.sleep(attempts.pause_after(error))
            else:
                attempts.raise_local_error()
                return reply


class Handle(Kept):
    """A tensor that stays on the server's device. Pass it to any model in place of an array.

    It has an `id`, a `dtype` and a `shape`. It is released soon after it is garbage collected.
    """

    def __init__(self, connection: _Connection, tensor: messages.Tensor, as_torch: bool) -> None:
        super().__init__(tensor, as_torch, connection.dropped)
        self._connection = connection

    def fetch(self) -> Any:
        """A copy: a torch tensor if it came from one, and otherwise a NumPy array."""
        return self._connection.perform(_handles.fetch(self))

    def release(self) -> None:
        """Frees its memory now."""
        ids = [self.id, *self._connection.dropped.take()]
        self._connection.perform(_handles.release(ids))


class Job:
    """A run that the server carries out whether or not this process stays.

    Its state is "queued", "running", "succeeded", "failed" or "cancelled".
    """

    def __init__(self, connection: _Connection, job: Submitted) -> None:
        self._connection, self._job = connection, job
        self.id = job.id

    def wait(self, timeout_s: float | None = None) -> str:
        """Gives the state, once the job has ended or the time has passed."""
        return self._connection.perform(_operations.wait(self._job, timeout_s))

    def result(self, timeout_s: float | None = None) -> Result:
        """Waits for the outputs. Raises the job's error if it has one."""
        return self._connection.perform(_operations.fetch(self._job, timeout_s))

    def cancel(self) -> str:
        """Gives the state. A job that has ended stays as it is."""
        return self._connection.perform(_operations.cancel(self._job))


class Generation(Answer):
    """The tokens of an answer, as they come. The call starts when the first is asked for.

    Once they end, `finish_reason` is "stop", "length" or "capacity", and `timings` is set.
    """

    def __init__(self, connection: _Connection, *request: Any) -> None:
        super().__init__(connection, *request)
        self._connection = connection

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> int:
        token = self._connection.perform(self._next_token())
        if token is None:
            raise StopIteration
        return token

    def close(self) -> None:
        """Cancels the rest, as dropping the last reference to it does."""
        self._abandon()


class Session:
    """A program's state on the server. Call it as you would the module. Thread-safe."""

    def __init__(self, model: "Model", feed: Mapping[str, str] | None) -> None:
        self._connection, self._graph = model._connection, model._graph
        self._options = model._options
        self._lock = threading.Lock()
        opening = _sessions.open_session(self._graph, self._options, feed)
        self._session = self._connection.perform(opening)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.perform(_sessions.close(self._session, quietly=True))

    @property
    def id(self) -> str:
        return self._session.id

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self.run(*args, **kwargs)).value

    def run(self, /, *args: Any, **kwargs: Any) -> Result:
        """Takes the next step. After a timeout, repeat the call: the step is applied once."""
        step = Invocation(self._connection, self._graph, self._options, args, kwargs, self._session)
        with self._lock:
            return self._connection.perform(_sessions.step(self._session, step))

    def generate(self, tokens: object = (), /, **settings: Any) -> Generation:
        """As Model.generate(), after all the tokens that the session has had so far."""
        graph, options = self._graph, self._options
        return Generation(self._connection, graph, options, self._session, tokens, settings)

    def tokens(self) -> list[int]:
        """Its prompts and answers so far, including tokens that were generated but not read."""
        return list((self._connection.perform(_sessions.describe(self._session))).tokens)

    def close(self) -> None:
        self._connection.perform(_sessions.close(self._session))


class Model:
    """A graph on a server. Call it as you would the program. Thread-safe."""

    def __init__(self, connection: _Connection, graph: Graph, options: Options) -> None:
        _model.check_keys(options, Options)
        self._connection, self._graph, self._options = connection, graph, options

    @property
    def info(self) -> messages.GraphInfo:
        """Its digest, inputs, outputs, weights, operators and notices."""
        return self._graph.signature.info

    def with_options(self, **options: Unpack[Options]) -> "Model":
        """The same graph, with these options in place of its own."""
        return Model(self._connection, self._graph, self._options | options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(*args, **kwargs).value

    def run(self, /, *args: Any, **kwargs: Any) -> Result:
        """As a call, but also gives the flat outputs, the device and the timings."""
        return self._connection.perform(self._invoke(args, kwargs).run())

    def submit(self, /, *args: Any, **kwargs: Any) -> Job:
        """Returns once the server has the request on disk."""
        return Job(self._connection, self._connection.perform(self._invoke(args, kwargs).submit()))

    def warm_up(self, /, *args: Any, **kwargs: Any) -> messages.CompileResponse:
        """Compiles for these inputs' shapes, or with none for the example's."""
        return self._connection.perform(self._invoke(args, kwargs).warm_up())

    def explain(self, /, *args: Any, **kwargs: Any) -> messages.ExplainResponse:
        """The plan's steps for these inputs' shapes, or with none for the example's."""
        return self._connection.perform(self._invoke(args, kwargs).explain())

    def debug(self, /, *args: Any, **kwargs: Any) -> messages.DebugResponse:
        """Each operator's range of values, and where NaN, infinity or overflow first appears."""
        return self._connection.perform(self._invoke(args, kwargs).debug())

    def intermediate(self, value: str, /, *args: Any, **kwargs: Any) -> Any:
        """A value from debug()'s run: a module's last one, or one by its number, as in '#12'."""
        return self._connection.perform(self._invoke(args, kwargs).intermediate(value))

    def session(self, feed: Mapping[str, str] | None = None) -> Session:
        """Opens a session. `feed` maps outputs to the inputs that they are in the next step."""
        return Session(self, feed)

    def generate(
        self,
        tokens: object = None,
        /,
        *,
        max_new_tokens: int | None = None,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        stop: object = None,
        seed: int | None = None,
        decoding: Decoding | None = None,
        **inputs: Any,
    ) -> Generation:
        """Continues a prompt of token ids; greedily, unless the temperature is above 0.

        `inputs` are the decoder's others, such as an encoder's output. For an encoder-decoder from
        compile_generator(), `tokens` is the encoder's input and `decoder_input_ids` the prompt.
        """
        settings = inputs | {
            "max_new_tokens": max_new_tokens,
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "stop": stop,
            "seed": seed,
            "decoding": decoding,
        }
        return Generation(self._connection, self._graph, self._options, None, tokens, settings)

    def _invoke(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Invocation:
        return Invocation(self._connection, self._graph, self._options, args, kwargs)


class Client:
    """A connection, made by the first call and again whenever it breaks. Thread-safe."""

    def __init__(
        self,
        address: str | None = None,
        retry_s: float = _calls.DEFAULT_RETRY_S,
        **credentials: Unpack[Credentials],
    ) -> None:
        _model.check_keys(credentials, Credentials)
        endpoint = Endpoint(address, credentials)
        self.address = endpoint.address
        self._connection = _Connection(endpoint, retry_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def load(self, graph: object, **options: Unpack[Options]) -> Model:
        """Takes a file, a torch.export.ExportedProgram, or the digest or name of a stored graph."""
        return Model(self._connection, self._connection.perform(_model.load(graph)), options)

    def compile(
        self,
        module: object,
        example_inputs: object,
        kwargs: Mapping[str, Any] | None = None,
        *,
        dynamic_shapes: object = None,
        **options: Unpack[Options],
    ) -> Model:
        """Exports a torch.nn.Module and loads it.

        `example_inputs` is a tuple of arguments, a mapping of keyword arguments, or one tensor.
        First axes are dynamic where the module allows it, unless `dynamic_shapes` is torch.export's
        argument of that name, or False for none.
        """
        return self.load(_export.export(module, example_inputs, kwargs, dynamic_shapes), **options)

    def compile_generator(
        self, model: object, *, max_length: int | None = None, **options: Unpack[Options]
    ) -> Model:
        """Exports a transformers model for generate(), to cache up to `max_length` tokens."""
        graph = self._connection.perform(_generation.compile_generator(model, max_length))
        return Model(self._connection, graph, options)

    def keep(self, value: object) -> Handle:
        """Sends an array or a tensor once, to be an input of many calls."""
        tensor = self._connection.perform(_handles.keep(value, self._connection.dropped))
        return Handle(self._connection, tensor, _tensors.is_torch(value))

    def push(self, name: str, graph: object, **options: Unpack[NameOptions]) -> messages.NamedGraph:
        """Points a name at a Model, or at anything that load() takes, once that is warmed up."""
        source = graph._graph if isinstance(graph, Model) else graph
        return self._connection.perform(_operations.push(name, source, options))

    def history(self, name: str) -> list[messages.NameVersion]:
        """Its last ten versions, starting with the one in effect. Load one as 'NAME@VERSION'."""
        return self._connection.perform(_operations.history(name))

    def rollback(self, name: str, version: int | None = None) -> messages.NamedGraph:
        """Makes a new version that is a copy of that one, by default the one before."""
        return self._connection.perform(_operations.rollback(name, version))

    def names(self) -> list[messages.NamedGraph]:
        return self._connection.perform(_operations.names())

    def remove(self, name: str) -> bool:
        """Gives False if there was no such name."""
        return self._connection.perform(_operations.remove(name))

    def job(self, job_id: str) -> Job:
        """A job that any process submitted. Its outputs come as NumPy arrays, not nested."""
        return Job(self._connection, _operations.find_job(job_id))

    def status(self) -> messages.GetStatusResponse:
        return self._connection.perform(_operations.status())

    def lift(self, digest: str) -> bool:
        """Lets a quarantined graph run again. Gives False if it was not quarantined."""
        return self._connection.perform(_operations.lift(digest))


def connect(
    address: str | None = None,
    *,
    retry_s: float = _calls.DEFAULT_RETRY_S,
    **credentials: Unpack[Credentials],
) -> Client:
    """`address` is host:port or unix:PATH; by default $KILN_SERVER, or 127.0.0.1:8001.

    If a host's name, or ipv4:IP:PORT,IP:PORT, gives several servers, they are used round-robin.
    A call that finds no server keeps trying for `retry_s` seconds.
    """
    return Client(address, retry_s, **credentials)


def local(
    device: str | None = None,
    *,
    state_dir: str | os.PathLike[str] | None = None,
    flags: Sequence[str] = (),
) -> Client:
    """Starts a private server, which stops when the client is closed or this process ends.

    `device` is "cpu", "cuda" or "cuda:N"; by default a GPU if there is one. Graphs and compiled
    plans stay in `state_dir`, by default ~/.local/state/kiln. `flags` are more of kilnd's.
    """
    server = LocalServer(device, state_dir, flags)
    client = Client(server.address, tls=False)
    client._connection.local_server = server
    return client
