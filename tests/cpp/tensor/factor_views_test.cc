// Compares the views that move an adapter's factors with plain loops.
#include "support.h"
#include "tensor/dealt_columns.h"
#include "tensor/scattered.h"

namespace ferry::test {
namespace {

Tensor random_factor(const Shape& shape, uint64_t seed) {
  return Tensor::from_vector("w", shape, gaussian(element_count(shape), seed));
}

void add_plainly(const Scattered& piece, const Shape& shape, size_t axis, std::vector<float>& sum) {
  const std::vector<float> values = piece.values.to_vector<float>();
  const uint64_t columns = piece.values.shape()[1];
  for (uint64_t i = 0; i < values.size(); ++i) {
    const uint64_t index[] = {i / columns, i % columns};
    for (const IndexRun& run : *piece.map) {
      const uint64_t offset = index[piece.axis] - (piece.is_reversed ? run.to : run.from);
      if (offset >= run.count) continue;
      uint64_t place[2] = {};
      place[axis] = (piece.is_reversed ? run.from : run.to) + offset;
      place[1 - axis] = piece.first + index[1 - piece.axis] * piece.step;
      sum.at(place[0] * shape[1] + place[1]) += piece.factor * values[i];
    }
  }
}

TEST(ScatteredViews, AreThoseOfAPlainLoop) {
  const auto map =
      std::make_shared<const std::vector<IndexRun>>(std::vector<IndexRun>{{0, 7, 3}, {3, 0, 1}, {6, 2, 4}});
  const std::vector<Scattered> pieces = {{random_factor({10, 3}, 1), 0, map},
                                         {random_factor({4, 11}, 2), 1, map, true, 1, 2, -0.5F},
                                         {random_factor({10, 2}, 3), 0, map, true, 2, 5, 4}};
  for (const size_t axis : {0, 1}) {
    const Shape shape = axis == 0 ? Shape{12, 9} : Shape{9, 12};
    std::vector<float> expected(element_count(shape));
    EXPECT_TRUE(Tensor("w", scattered_view(shape, axis, {})).to_vector<float>() == expected);
    for (const Scattered& piece : pieces) add_plainly(piece, shape, axis, expected);
    const Tensor view("w", scattered_view(shape, axis, pieces));
    EXPECT_TRUE(view.to_vector<float>() == expected) << axis;
    const std::vector<float> part = view.reshape({view.size()}).slice({{31, 40}}).to_vector<float>();
    EXPECT_TRUE(std::equal(part.begin(), part.end(), expected.begin() + 31)) << axis;
    for (uint64_t row = 0; row + 3 <= shape[0]; ++row) {
      for (uint64_t column = 0; column + 2 <= shape[1]; ++column) {
        const Tensor whole = Tensor::from_vector("w", shape, expected);
        EXPECT_TRUE(view.slice({{row, 3}, {column, 2}}).to_vector<float>() ==
                    whole.slice({{row, 3}, {column, 2}}).to_vector<float>());
      }
    }
  }
}

TEST(AllZero, LooksAtEveryValue) {
  std::vector<float> values(70'000, -0.0F);
  EXPECT_TRUE(is_all_zero(Tensor::from_vector("w", {values.size()}, values)));
  values.back() = NAN;
  EXPECT_FALSE(is_all_zero(Tensor::from_vector("w", {values.size()}, values)));
}

TEST(DealtColumns, AreThoseOfAPlainLoop) {
  const ColumnDealer dealer;
  // The last matrix takes two passes, and all of them together take more than the dealer keeps.
  const Shape shapes[] = {{1, 5}, {7, 15}, {3, 70'000}, {40, 10}, {4400, 500}};
  std::vector<std::pair<Tensor, std::vector<float>>> cases;
  for (const Shape& shape : shapes) {
    std::vector<float> values(element_count(shape));
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i + shape[0]);
    const std::vector<Tensor> views = dealer.deal(Tensor::from_vector("w", shape, values), 5);
    ASSERT_EQ(views.size(), 5U);
    for (size_t view = 0; view < 5; ++view) {
      EXPECT_EQ(views[view].shape(), (Shape{shape[0], shape[1] / 5}));
      std::vector<float>& expected = cases.emplace_back(views[view], std::vector<float>()).second;
      for (size_t i = view; i < values.size(); i += 5) expected.push_back(values[i]);
    }
  }
  for (int round = 0; round < 2; ++round) {
    for (const auto& [view, expected] : cases) EXPECT_TRUE(view.to_vector<float>() == expected);
  }
}

}  // namespace
}  // namespace ferry::test
