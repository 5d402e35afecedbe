"""The client for asyncio. Each class and method is as in `kiln`, where they are documented.

Cancelling a task cancels its call on the server.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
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
from kiln._errors import KilnError
from kiln._generation import Answer, Decoding
from kiln._handles import Dropped, Kept
from kiln._local import LocalServer
from kiln._model import Graph, Invocation, NameOptions, OpenSession, Options, Result, Submitted

__all__ = ["Client", "Generation", "Handle", "Job", "Model", "Session", "connect", "local"]

T = TypeVar("T")


async def _off_the_loop(requests: Iterator[Any]) -> AsyncIterator[Any]:
    while (request := await asyncio.to_thread(next, requests, None)) is not None:
        yield request


class _Conversation:
    def __init__(self, call: Any) -> None:
        self._call = call

    async def take_turn(self, message: Any) -> Any:
        try:
            # A write fails if the call has ended, and the read then says why.
            with suppress(asyncio.InvalidStateError, grpc.RpcError):
                await self._call.write(message)
            reply = await self._call.read()
        except grpc.RpcError as error:
            raise _calls.refusal(error) from None
        if reply is grpc.aio.EOF:
            raise _calls.no_reply()
        return reply

    def close(self) -> None:
        self._call.cancel()


class _Listener:
    def __init__(self, call: Any) -> None:
        self._call = call

    async def take_turn(self, message: object) -> Any:
        try:
            reply = await self._call.read()
        except grpc.RpcError as error:
            if message is Listen.END:
                return None
            raise _calls.refusal(error) from None
        if reply is grpc.aio.EOF and message is not Listen.END:
            raise _calls.no_reply()
        return reply

    def close(self) -> None:
        self._call.cancel()


class _Connection:
    def __init__(self, endpoint: Endpoint, retry_s: float) -> None:
        self._endpoint, self._retry_s = endpoint, retry_s
        # A channel belongs to the event loop that it is made in, so the first call makes it.
        self._channels = Channels(
            partial(endpoint.open_channel, grpc.aio.insecure_channel, grpc.aio.secure_channel)
        )
        self.dropped = Dropped()
        self.local_server: LocalServer | None = None  # It lasts as long as any model does.

    def attempts(self, call: Call) -> Attempts:
        return Attempts(call, self._endpoint, self._retry_s)

    def new_handle(self, tensor: messages.Tensor, as_torch: bool) -> "Handle":
        return Handle(self, tensor, as_torch)

    async def close(self) -> None:
        dropped, self.dropped = self.dropped, Dropped()  # Closing again must make no call.
        await self.perform(_handles.release_on_closing(dropped))
        for channel in self._channels.all():
            await channel.close(None)
        if self.local_server:
            await asyncio.to_thread(self.local_server.stop)

    async def perform(self, operation: Operation[T]) -> T:
        with closing(operation):  # After an interrupt too.
            for need in (steps := Steps(operation)):
                try:
                    steps.send(await self._meet(need))
                except Exception as error:
                    steps.throw(error)
        return steps.result

    async def _meet(self, need: Need) -> Any:
        if isinstance(need, Sequence):
            return await asyncio.gather(*map(self._call, need))
        if isinstance(need, Converse):
            method = self._channels.method(need.method)
            return _Conversation(method(timeout=need.timeout_s, metadata=self._endpoint.headers))
        if isinstance(need, Listen):
            call, headers = need.call, self._endpoint.headers
            method = self._channels.method(call.method, call.channel)
            return _Listener(method(call.request, timeout=need.timeout_s, metadata=headers))
        if isinstance(need, Turn):
            return await need.conversation.take_turn(need.message)
        return await (self._call(need) if isinstance(need, Call) else asyncio.to_thread(need))

    async def _call(self, call: Call) -> Any:
        attempts = self.attempts(call)
        while True:
            request = _off_the_loop(attempts.requests()) if callable(call.request) else call.request
            rpc = self._channels.method(call.method, call.channel)(
                request, timeout=attempts.timeout_s, metadata=self._endpoint.headers
            )
            try:
                if call.new_sink:
                    reply = call.new_sink()
                    async for message in rpc:
                        reply.add(message)
                else:
                    reply = await rpc
            except grpc.RpcError as error:
                await asyncio.sleep(attempts.pause_after(error))
            else:
                attempts.raise_local_error()
                return reply
            finally:
                rpc.cancel()


class Handle(Kept):
    def __init__(self, connection: _Connection, tensor: messages.Tensor, as_torch: bool) -> None:
        super().__init__(tensor, as_torch, connection.dropped)
        self._connection = connection

    async def fetch(self) -> Any:
        return await self._connection.perform(_handles.fetch(self))

    async def release(self) -> None:
        ids = [self.id, *self._connection.dropped.take()]
        await self._connection.perform(_handles.release(ids))


class Job:
    def __init__(self, connection: _Connection, job: Submitted) -> None:
        self._connection, self._job = connection, job
        self.id = job.id

    async def wait(self, timeout_s: float | None = None) -> str:
        return await self._connection.perform(_operations.wait(self._job, timeout_s))

    async def result(self, timeout_s: float | None = None) -> Result:
        return await self._connection.perform(_operations.fetch(self._job, timeout_s))

    async def cancel(self) -> str:
        return await self._connection.perform(_operations.cancel(self._job))


class Generation(Answer):
    def __init__(self, connection: _Connection, *request: Any) -> None:
        super().__init__(connection, *request)
        self._connection = connection

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> int:
        token = await self._connection.perform(self._next_token())
        if token is None:
            raise StopAsyncIteration
        return token

    async def aclose(self) -> None:
        self._abandon()


class Session:
    """It opens when it is awaited, or entered with `async with`."""

    def __init__(self, model: "Model", feed: Mapping[str, str] | None) -> None:
        self._connection, self._graph = model._connection, model._graph
        self._options, self._feed = model._options, feed
        self._lock = asyncio.Lock()
        self._opened: OpenSession | None = None

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if self._opened is None:
            opening = _sessions.open_session(self._graph, self._options, self._feed)
            self._opened = await self._connection.perform(opening)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connection.perform(_sessions.close(self._session, quietly=True))

    @property
    def _session(self) -> OpenSession:
        if self._opened is None:
            raise KilnError("the session is not open; await it, or use `async with`")
        return self._opened

    @property
    def id(self) -> str:
        return self._session.id

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (await self.run(*args, **kwargs)).value

    async def run(self, /, *args: Any, **kwargs: Any) -> Result:
        step = Invocation(self._connection, self._graph, self._options, args, kwargs, self._session)
        async with self._lock:
            return await self._connection.perform(_sessions.step(self._session, step))

    def generate(self, tokens: object = (), /, **settings: Any) -> Generation:
        graph, options = self._graph, self._options
        return Generation(self._connection, graph, options, self._session, tokens, settings)

    async def tokens(self) -> list[int]:
        return list((await self._connection.perform(_sessions.describe(self._session))).tokens)

    async def close(self) -> None:
        await self._connection.perform(_sessions.close(self._session))


class Model:
    def __init__(self, connection: _Connection, graph: Graph, options: Options) -> None:
        _model.check_keys(options, Options)
        self._connection, self._graph, self._options = connection, graph, options

    @property
    def info(self) -> messages.GraphInfo:
        return self._graph.signature.info

    def with_options(self, **options: Unpack[Options]) -> "Model":
        return Model(self._connection, self._graph, self._options | options)

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (await self.run(*args, **kwargs)).value

    async def run(self, /, *args: Any, **kwargs: Any) -> Result:
        return await self._connection.perform(self._invoke(args, kwargs).run())

    async def submit(self, /, *args: Any, **kwargs: Any) -> Job:
        job = await self._connection.perform(self._invoke(args, kwargs).submit())
        return Job(self._connection, job)

    async def warm_up(self, /, *args: Any, **kwargs: Any) -> messages.CompileResponse:
        return await self._connection.perform(self._invoke(args, kwargs).warm_up())

    async def explain(self, /, *args: Any, **kwargs: Any) -> messages.ExplainResponse:
        return await self._connection.perform(self._invoke(args, kwargs).explain())

    async def debug(self, /, *args: Any, **kwargs: Any) -> messages.DebugResponse:
        return await self._connection.perform(self._invoke(args, kwargs).debug())

    async def intermediate(self, value: str, /, *args: Any, **kwargs: Any) -> Any:
        return await self._connection.perform(self._invoke(args, kwargs).intermediate(value))

    def session(self, feed: Mapping[str, str] | None = None) -> Session:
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
    """Use it in one event loop."""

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

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    async def load(self, graph: object, **options: Unpack[Options]) -> Model:
        return Model(self._connection, await self._connection.perform(_model.load(graph)), options)

    async def compile(
        self,
        module: object,
        example_inputs: object,
        kwargs: Mapping[str, Any] | None = None,
        *,
        dynamic_shapes: object = None,
        **options: Unpack[Options],
    ) -> Model:
        arguments = (module, example_inputs, kwargs, dynamic_shapes)
        return await self.load(await asyncio.to_thread(_export.export, *arguments), **options)

    async def compile_generator(
        self, model: object, *, max_length: int | None = None, **options: Unpack[Options]
    ) -> Model:
        graph = await self._connection.perform(_generation.compile_generator(model, max_length))
        return Model(self._connection, graph, options)

    async def keep(self, value: object) -> Handle:
        tensor = await self._connection.perform(_handles.keep(value, self._connection.dropped))
        return Handle(self._connection, tensor, _tensors.is_torch(value))

    async def push(
        self, name: str, graph: object, **options: Unpack[NameOptions]
    ) -> messages.NamedGraph:
        source = graph._graph if isinstance(graph, Model) else graph
        return await self._connection.perform(_operations.push(name, source, options))

    async def history(self, name: str) -> list[messages.NameVersion]:
        return await self._connection.perform(_operations.history(name))

    async def rollback(self, name: str, version: int | None = None) -> messages.NamedGraph:
        return await self._connection.perform(_operations.rollback(name, version))

    async def names(self) -> list[messages.NamedGraph]:
        return await self._connection.perform(_operations.names())

    async def remove(self, name: str) -> bool:
        return await self._connection.perform(_operations.remove(name))

    def job(self, job_id: str) -> Job:
        return Job(self._connection, _operations.find_job(job_id))

    async def status(self) -> messages.GetStatusResponse:
        return await self._connection.perform(_operations.status())

    async def lift(self, digest: str) -> bool:
        return await self._connection.perform(_operations.lift(digest))


def connect(
    address: str | None = None,
    *,
    retry_s: float = _calls.DEFAULT_RETRY_S,
    **credentials: Unpack[Credentials],
) -> Client:
    return Client(address, retry_s, **credentials)


def local(
    device: str | None = None,
    *,
    state_dir: str | os.PathLike[str] | None = None,
    flags: Sequence[str] = (),
) -> Client:
    server = LocalServer(device, state_dir, flags)
    client = Client(server.address, tls=False)
    client._connection.local_server = server
    return client
