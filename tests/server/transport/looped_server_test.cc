#include "server/transport/looped_server.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/impl/client_unary_call.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <latch>
#include <semaphore>
#include <stdexcept>

namespace kiln {
namespace {

using grpc::health::v1::Health;
using grpc::health::v1::HealthCheckResponse;
using Text = grpc::health::v1::HealthCheckRequest;  // Any message of one string would do.
using Handler = std::function<void(grpc::ServerContext&, const std::string&)>;

constexpr std::chrono::seconds kPatience(60);
constexpr int kMaxThreads = 16;

Text TextOf(const std::string& words) {
  Text text;
  text.set_service(words);
  return text;
}

class Echo final : public MethodTable {
 public:
  explicit Echo(const Handler& handler) : MethodTable("test.Echo") {
    AddLooped<Text, Text>("Say", [handler](Context& context, const Text& in, Text& out) {
      handler(context, in.service());
      out = in;
      return grpc::Status::OK;
    });
  }
};

class LoopedServerTest : public testing::Test {
 protected:
  void Serve(const Handler& handler = [](auto&&...) {}) {
    services_.push_back(std::make_unique<Echo>(handler));
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
    server_ = std::make_unique<LoopedServer>(builder, services_, stalls_, kMaxThreads);
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    channel_ = grpc::CreateCustomChannel("127.0.0.1:" + std::to_string(port),
                                         grpc::InsecureChannelCredentials(), arguments);
  }

  grpc::StatusCode Say(const std::string& words, grpc::ClientContext&& context = {}) {
    context.set_deadline(std::chrono::system_clock::now() + kPatience);
    const grpc::internal::RpcMethod method("/test.Echo/Say", grpc::internal::RpcMethod::NORMAL_RPC);
    Text reply;
    const grpc::Status status =
        grpc::internal::BlockingUnaryCall(channel_.get(), method, &context, TextOf(words), &reply);
    EXPECT_EQ(reply.service(), status.ok() ? words : "");
    return status.error_code();
  }

  std::future<grpc::StatusCode> BeginSaying(const std::string& words) {
    return std::async(std::launch::async, [=, this] { return Say(words); });
  }

  StallWatch stalls_{kPatience};
  std::vector<std::unique_ptr<MethodTable>> services_;
  std::unique_ptr<LoopedServer> server_;
  std::shared_ptr<grpc::Channel> channel_;
};

TEST_F(LoopedServerTest, ACallThatWaitsHoldsUpNoOther) {
  std::latch begun(1), released(1);
  Serve([&](auto& /*context*/, const std::string& words) {
    if (words != "slow") return;
    begun.count_down();
    released.wait();
  });
  auto slow = BeginSaying("slow");
  begun.wait();
  EXPECT_EQ(Say("quick"), grpc::OK);
  released.count_down();
  EXPECT_EQ(slow.get(), grpc::OK);
}

TEST_F(LoopedServerTest, EachOfManyCallersGetsItsOwnReplies) {
  Serve();
  std::vector<std::jthread> callers(4);
  for (int caller = 0; caller < std::ssize(callers); ++caller) {
    callers[caller] = std::jthread([=, this] {
      for (int i = 0; i < 500; ++i) ASSERT_EQ(Say(std::to_string(caller * 1000 + i)), grpc::OK);
    });
  }
}

TEST_F(LoopedServerTest, RefusesCallsWhileEveryThreadIsTaken) {
  std::latch released(1);
  std::counting_semaphore<> begun(0);
  Serve([&](auto&&...) {
    begun.release();
    released.wait();
  });
  std::vector<std::future<grpc::StatusCode>> calls;
  for (int i = 1; i < kMaxThreads; ++i) {  // One thread is kept to poll.
    calls.push_back(BeginSaying("held"));
    EXPECT_TRUE(begun.try_acquire_for(kPatience));
  }
  EXPECT_EQ(Say("one too many"), grpc::RESOURCE_EXHAUSTED);
  released.count_down();
  for (auto& call : calls) EXPECT_EQ(call.get(), grpc::OK);
  EXPECT_EQ(Say("again"), grpc::OK);
}

TEST_F(LoopedServerTest, AnExceptionFailsOnlyItsCall) {
  Serve([](auto& /*context*/, const std::string& words) {
    if (words == "throw") throw std::runtime_error("thrown");
  });
  EXPECT_EQ(Say("throw"), grpc::INTERNAL);
  EXPECT_EQ(Say("fine"), grpc::OK);
}

TEST_F(LoopedServerTest, ALoneCallLearnsThatItIsCancelled) {
  grpc::ClientContext context;
  std::promise<bool> was_cancelled;
  Serve([&](grpc::ServerContext& call, auto& /*words*/) {
    context.TryCancel();
    const auto limit = std::chrono::steady_clock::now() + kPatience;
    while (!call.IsCancelled() && std::chrono::steady_clock::now() < limit)
      std::this_thread::yield();
    was_cancelled.set_value(call.IsCancelled());
  });
  EXPECT_EQ(Say("never mind", std::move(context)), grpc::CANCELLED);
  EXPECT_TRUE(was_cancelled.get_future().get());
  server_.reset();
}

TEST_F(LoopedServerTest, StoppingTellsWatchersAndLetsCallsFinish) {
  std::latch begun(1), released(1);
  Serve([&](auto&&...) {
    begun.count_down();
    released.wait();
  });
  grpc::ClientContext context;
  const auto watch = Health::NewStub(channel_)->Watch(&context, TextOf("test.Echo"));
  HealthCheckResponse news;
  ASSERT_TRUE(watch->Read(&news));
  EXPECT_EQ(news.status(), HealthCheckResponse::SERVING);
  auto call = BeginSaying("last");
  begun.wait();

  const std::jthread stopper([this] { server_->Stop(kPatience); });
  EXPECT_TRUE(watch->Read(&news));
  EXPECT_EQ(news.status(), HealthCheckResponse::NOT_SERVING);
  EXPECT_EQ(watch->Finish().error_code(), grpc::UNAVAILABLE);
  released.count_down();
  EXPECT_EQ(call.get(), grpc::OK);
}

TEST_F(LoopedServerTest, WatchersHoldNoThreads) {
  Serve();
  const auto health = Health::NewStub(channel_);
  std::vector<grpc::ClientContext> contexts(size_t{4} * kMaxThreads);
  std::vector<std::unique_ptr<grpc::ClientReader<HealthCheckResponse>>> watches;
  HealthCheckResponse news;
  for (grpc::ClientContext& context : contexts) {
    ASSERT_TRUE(watches.emplace_back(health->Watch(&context, TextOf("other")))->Read(&news));
    EXPECT_EQ(news.status(), HealthCheckResponse::SERVICE_UNKNOWN);
  }
  EXPECT_EQ(Say("still here"), grpc::OK);
  grpc::ClientContext context;
  EXPECT_EQ(health->Check(&context, TextOf("other"), &news).error_code(), grpc::NOT_FOUND);
}

}  // namespace
}  // namespace kiln
