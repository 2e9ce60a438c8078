"""Logs in to the simulated broker with Spotware's SDK, trades, and prints the events as the SDK decodes them."""

import sys
from typing import Any

from ctrader_open_api import Auth, Client, Protobuf, TcpProtocol
from ctrader_open_api.messages import OpenApiMessages_pb2 as messages
from ctrader_open_api.messages import OpenApiModelMessages_pb2 as models
from twisted.internet import defer, task

WEB, HOST, PORT, CLIENT_ID, CLIENT_SECRET, REFRESH_TOKEN = sys.argv[1:]


def describe(event: Any) -> str:
    kind = models.ProtoOAExecutionType.Name(event.executionType)
    order = models.ProtoOAOrderType.Name(event.order.orderType)
    status = models.ProtoOAPositionStatus.Name(event.position.positionStatus).removeprefix("POSITION_STATUS_")
    position = event.position
    return f"{kind} {order} {status} {position.tradeData.volume} {position.stopLoss}" + "*" * event.isServerEvent


async def trade(_reactor: object) -> None:
    token = Auth(CLIENT_ID, CLIENT_SECRET, "").refreshToken(REFRESH_TOKEN, baseUri=f"{WEB}/token")["accessToken"]
    client = Client(HOST, int(PORT), TcpProtocol, numberOfMessagesToSendPerSecond=40)
    events: defer.DeferredQueue[Any] = defer.DeferredQueue()
    is_execution = messages.ProtoOAExecutionEvent().payloadType.__eq__
    client.setMessageReceivedCallback(lambda _, frame: is_execution(frame.payloadType) and events.put(frame))
    client.startService()

    async def ask(name: str, **fields: object) -> Any:
        request = getattr(messages, f"ProtoOA{name}Req")(**fields)
        reply = Protobuf.extract(await client.send(request, responseTimeoutInSeconds=60))
        assert reply.IsInitialized(), reply
        return reply

    async def hear(count: int) -> Any:
        for _ in range(count):
            event = Protobuf.extract(await events.get())
            assert event.IsInitialized(), event
            print(describe(event))
        return event

    await ask("ApplicationAuth", clientId=CLIENT_ID, clientSecret=CLIENT_SECRET)
    listed = (await ask("GetAccountListByAccessToken", accessToken=token)).ctidTraderAccount[0]
    account = {"ctidTraderAccountId": listed.ctidTraderAccountId}
    await ask("AccountAuth", accessToken=token, **account)
    symbol = (await ask("SymbolsList", **account)).symbol[0]
    lot = (await ask("SymbolById", symbolId=[symbol.symbolId], **account)).symbol[0].lotSize
    print(listed.traderLogin, (await ask("Trader", **account)).trader.brokerName, symbol.symbolName, lot)

    buy = {"symbolId": symbol.symbolId, "tradeSide": models.BUY, "volume": lot, "label": "sdk", **account}
    print((await ask("NewOrder", orderType=models.MARKET, stopLoss=1.09, **buy)).errorCode)
    await ask("NewOrder", orderType=models.MARKET, relativeStopLoss=1000, **buy)
    position = {"positionId": (await hear(3)).position.positionId, **account}
    await ask("AmendPositionSLTP", stopLoss=1.08, **position)
    await hear(1)
    print(*(held.tradeData.label for held in (await ask("Reconcile", **account)).position))
    for volume in (lot // 4, lot * 3 // 4):
        await ask("ClosePosition", volume=volume, **position)
        await hear(3)
    await ask("NewOrder", orderType=models.LIMIT, limitPrice=1.05, **buy)
    await ask("CancelOrder", orderId=(await hear(1)).order.orderId, **account)
    await hear(1)
    window = {"fromTimestamp": 0, "toTimestamp": 2**41}
    print(*(deal.filledVolume for deal in (await ask("DealListByPositionId", **window, **position)).deal))


task.react(lambda reactor: defer.ensureDeferred(trade(reactor)))
